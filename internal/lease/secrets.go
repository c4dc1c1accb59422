package lease

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Limits on a machine's environment.
const (
	MaxEnvVariables = 256
	MaxEnvBytes     = 128 << 10
)

const redacted = "(sensitive)"

// A Secret is the value of a sensitive attribute. It prints and marshals as a placeholder; convert it
// to a string to send it.
type Secret string

// Format implements [fmt.Formatter].
func (Secret) Format(state fmt.State, _ rune) { _, _ = state.Write([]byte(redacted)) }

// MarshalJSON implements [encoding/json.Marshaler].
func (Secret) MarshalJSON() ([]byte, error) { return encodeJSON(redacted), nil }

// Secrets are environment variables for a machine. They print and marshal as a placeholder;
// convert them to a plain map to send them.
type Secrets map[string]string

// Format implements [fmt.Formatter].
func (Secrets) Format(state fmt.State, _ rune) { _, _ = state.Write([]byte(redacted)) }

// MarshalJSON implements [encoding/json.Marshaler].
func (Secrets) MarshalJSON() ([]byte, error) { return encodeJSON(redacted), nil }

// Redact removes the values from text, such as a backend's response that quotes the request.
// Values under four bytes are not redacted: redacting every "1" would corrupt the text and reveal the value.
func (s Secrets) Redact(text string) string {
	longestFirst := slices.SortedFunc(maps.Values(s), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, value := range longestFirst {
		if len(value) >= 4 {
			quoted := fmt.Sprintf("%q", value)
			pairs = append(pairs, value, redacted, quoted[1:len(quoted)-1], redacted)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (s Secrets) validate() error {
	if len(s) > MaxEnvVariables {
		return fmt.Errorf("has %d variables; the limit is %d", len(s), MaxEnvVariables)
	}
	size := 0
	for name, value := range s {
		size += len(name) + len(value)
		// The name is not in the error: "TOKEN=abc" as a name contains a value.
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == '=' || unicode.IsSpace(r) || unicode.IsControl(r) }) {
			return fmt.Errorf("has a name that is empty or contains %q, a space or a control character", "=")
		}
		if strings.ContainsRune(value, 0) {
			return fmt.Errorf("has a NUL character in the value of %q", name)
		}
	}
	if size > MaxEnvBytes {
		return fmt.Errorf("is %d bytes; the limit is %d", size, MaxEnvBytes)
	}
	return nil
}
