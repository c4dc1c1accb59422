package ledger

import (
	"cmp"
	"errors"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/adrg/xdg"
)

// EnvVar specifies the ledger if no setting does.
const EnvVar = "CRABBOX_LEDGER"

// A Source is a SQLite file or a PostgreSQL database. It is formatted without its password.
type Source struct {
	path string
	// url is the URL that pgconn parses, and redactedURL is url without secrets.
	url, redactedURL string
}

// ParseSource reads an absolute path or a PostgreSQL URL. Blank text selects the user's default file.
// Errors never quote the text, which may contain a password.
func ParseSource(text string) (Source, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		text = filepath.Join(xdg.StateHome, "terraform-provider-crabbox", "ledger.db")
	}
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		text = filepath.Join(xdg.Home, rest)
	}
	scheme, rest, _ := strings.Cut(text, "://")
	switch scheme = strings.ToLower(scheme); {
	case scheme == "postgres" || scheme == "postgresql":
		return parseURL(scheme+"://", rest)
	case filepath.IsAbs(text) && !strings.Contains(text, "://"):
		return Source{path: filepath.Clean(text)}, nil
	}
	return Source{}, errors.New("the ledger must be an absolute path or a postgres:// URL. A relative path would " +
		"resolve to a different ledger in each working directory, and Terragrunt creates one for each unit")
}

var (
	// urlPattern captures the user, the password, the hosts with the database, and the query. It does not
	// match if an unescaped character could move part of a password into another group.
	urlPattern       = regexp.MustCompile(`^(?:([^:/?#@]*)(:[^/?#]*)?@)?([^?#@]*?)/*(?:\?([^#@]*))?$`)
	passwordPattern  = regexp.MustCompile(`(?i)password(\s|%20)*(=|%3d)`)
	secretKeyPattern = regexp.MustCompile(`(?i)password|secret|scram_.*_key`)
)

// parseURL only separates the secrets from the rest. pgconn parses the URL when the ledger connects.
func parseURL(scheme, rest string) (Source, error) {
	malformedErr := errors.New("the ledger's PostgreSQL URL is malformed; percent-encode any of / ? # @ % & in " +
		"the password or a setting, or set the password in PGPASSWORD")
	parts := urlPattern.FindStringSubmatch(rest)
	if parts == nil {
		return Source{}, malformedErr
	}
	user, password, location := parts[1], strings.ReplaceAll(parts[2], "@", "%40"), parts[3]
	settings := strings.FieldsFunc(parts[4], func(r rune) bool { return r == '&' })
	formatURL := func(userInfo string, settings []string) string {
		if userInfo != "" {
			userInfo += "@"
		}
		return strings.TrimSuffix(scheme+userInfo+location+"?"+strings.Join(settings, "&"), "?")
	}
	source := Source{url: formatURL(user+password, settings), redactedURL: formatURL(user, slices.DeleteFunc(slices.Clone(settings), isSecretSetting))}
	// An unescaped & in a password causes its remainder to be parsed as a setting with no value.
	if slices.ContainsFunc(settings, func(setting string) bool { return !strings.Contains(setting, "=") }) ||
		passwordPattern.MatchString(source.redactedURL) {
		return Source{}, malformedErr
	}
	return source, nil
}

func isSecretSetting(setting string) bool {
	key, _, _ := strings.Cut(setting, "=")
	key, err := url.PathUnescape(key)
	return err != nil || secretKeyPattern.MatchString(key)
}

// IsShared reports whether the source is a PostgreSQL database.
func (s Source) IsShared() bool { return s.url != "" }

func (s Source) String() string { return cmp.Or(s.path, s.redactedURL) }
