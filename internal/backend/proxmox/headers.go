package proxmox

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
)

var (
	headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	// transportHeaders change how a request is sent. With an idempotency key, Go would resend a create.
	transportHeaders = []string{
		"Host", "Connection", "Content-Length", "Content-Type", "Transfer-Encoding", "Accept-Encoding",
		"Idempotency-Key", "X-Idempotency-Key",
	}
)

// parseHeaders returns the headers that a gateway needs with each request, from the first source that has any. An
// error quotes none of the input, since a missing comma causes a value to be parsed as a name.
func (s settings) parseHeaders(env backend.Env, caller credential) (http.Header, error) {
	source, pairs := "proxmox.headers", flattenHeaders(s.Headers)
	var err error
	for _, variable := range []string{"CRABBOX_PROXMOX_HEADERS", "PM_HTTP_HEADERS"} {
		if text := env.GetFirst(variable); s.Headers == nil && text != "" {
			source = variable
			pairs, err = splitHeaders(text)
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", source, err)
	}
	headers := http.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		name, value := http.CanonicalHeaderKey(strings.TrimSpace(pair[0])), strings.TrimSpace(pair[1])
		switch {
		case !headerName.MatchString(name):
			return nil, fmt.Errorf("%s has a header name that is empty, or contains a space, a colon or another invalid character", source)
		case strings.ContainsFunc(value, unicode.IsControl):
			return nil, fmt.Errorf("%s has a value with a line break or another control character", source)
		case headers[name] != nil:
			return nil, fmt.Errorf("%s has a duplicate header name", source)
		case slices.Contains(transportHeaders, name), slices.Contains(caller.listAuthHeaders(), name):
			return nil, fmt.Errorf("%s may not set %s, which the provider controls", source, name)
		case strings.Contains(value, "PVEAuthCookie"), strings.Contains(value, "PVEAPIToken"):
			return nil, fmt.Errorf("%s contains a Proxmox credential: set it in proxmox.api_token instead", source)
		}
		headers.Set(name, value)
	}
	return headers, nil
}

// splitHeaders reads Telmate's NAME,VALUE,NAME,VALUE, or a JSON object, whose values may contain commas.
func splitHeaders(text string) ([]string, error) {
	var object map[string]string
	if json.Unmarshal([]byte(text), &object) == nil {
		return flattenHeaders(object), nil
	}
	pairs := strings.Split(text, ",")
	if len(pairs)%2 != 0 || strings.HasPrefix(text, "{") {
		return nil, errors.New("must be NAME,VALUE,NAME,VALUE or a JSON object of strings")
	}
	return pairs, nil
}

func flattenHeaders(object map[string]string) (pairs []string) {
	for name, value := range object {
		pairs = append(pairs, name, value)
	}
	return pairs
}

// listAuthHeaders returns the names of the headers that contain the credential.
func (c credential) listAuthHeaders() []string {
	if c.token {
		return []string{"Authorization"}
	}
	return []string{"Cookie", http.CanonicalHeaderKey("CSRFPreventionToken")}
}
