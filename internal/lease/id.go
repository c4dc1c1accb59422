package lease

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

// An ID identifies one lease, and is never reused after release.
type ID string

const idPrefix = "cbx_"

var idPattern = regexp.MustCompile(`^cbx_[a-f0-9]{12}$`)

// ParseID parses a lease ID, ignoring letter case and surrounding space.
func ParseID(text string) (ID, error) {
	id := strings.ToLower(strings.TrimSpace(text))
	if !idPattern.MatchString(id) {
		return "", fmt.Errorf("%.80q is not a lease ID: expected cbx_ and 12 hexadecimal digits", text)
	}
	return ID(id), nil
}

// IsValid reports whether the ID is well formed, which one from a machine's labels may not be.
func (id ID) IsValid() bool { return idPattern.MatchString(string(id)) }

// DeriveID maps a name to a lease ID: the first 48 bits of the name's SHA-256. Configurations
// depend on the result, so it can never change.
func DeriveID(name string) ID {
	sum := sha256.Sum256([]byte(name))
	return ID(idPrefix + hex.EncodeToString(sum[:6]))
}

// MachineName is the name of the lease's machine. It omits the slug, so that a backend with
// unique names refuses a second machine for the ID.
func (id ID) MachineName() string {
	return "crabbox-cbx-" + strings.TrimPrefix(string(id), idPrefix)
}

// A Nonce distinguishes one create request from every other.
type Nonce string

// NewNonce returns a random nonce.
func NewNonce() Nonce { return Nonce(strings.ToLower(rand.Text())) }
