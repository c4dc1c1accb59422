package backend

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Env looks up an environment variable, as [os.Getenv] does.
type Env func(name string) string

// GetFirst returns the value of the first variable that is not blank, without surrounding space.
func (env Env) GetFirst(names ...string) string {
	_, value := env.lookUpFirst(names)
	return value
}

func (env Env) lookUpFirst(names []string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(env(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

// ParseBool reads the first variable that is not blank as a boolean. The default is false.
func (env Env) ParseBool(names ...string) (bool, error) {
	name, value := env.lookUpFirst(names)
	switch strings.ToLower(value) {
	case "1", "true", "yes", "on":
		return true, nil
	case "", "0", "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is %.40q: use true or false", name, value)
}

// HomeDir is the user's home directory, or "".
func (env Env) HomeDir() string { return env.GetFirst("HOME", "USERPROFILE") }

// ExpandHome resolves a leading "~/", which no shell has expanded in a configuration.
func (env Env) ExpandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok && env.HomeDir() != "" {
		return filepath.Join(env.HomeDir(), rest)
	}
	return path
}

// Decode reads a configuration object into a struct. A nil object leaves the struct unchanged.
func Decode[T any](object json.RawMessage, target *T) error {
	if len(object) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(target)
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return lease.NewAttributeError(typeErr.Field, "does not match the type %s", typeErr.Type)
	}
	return err
}

// NormalizeSet normalizes a set of strings: trimmed, sorted, with no blanks or duplicates. An empty set is nil.
func NormalizeSet(items []string) []string {
	var set []string
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" {
			set = append(set, item)
		}
	}
	slices.Sort(set)
	return slices.Compact(set)
}

// ParseEndpoint reads the base URL of an API, and returns it with no trailing slash. Plain http is
// for loopback only. Errors never quote the text, which may contain a password.
func ParseEndpoint(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("the endpoint is not a URL of the form https://host:port")
	case u.User != nil:
		return nil, errors.New("the endpoint must not contain a user name or password")
	case u.RawQuery != "":
		return nil, errors.New("the endpoint must not have a query")
	case u.Scheme == "http" && !IsLoopback(u.Hostname()):
		return nil, fmt.Errorf("the endpoint at %q needs https: plain http is accepted for loopback only", u.Host)
	}
	// A fragment is discarded, since a URL copied from a web interface often has one.
	return &url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host), Path: strings.TrimRight(u.Path, "/")}, nil
}

// IsLoopback reports whether host is localhost or a loopback IP address.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
