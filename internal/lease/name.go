package lease

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// MaxNameLength is in characters.
const MaxNameLength = 200

// A Name identifies a series of leases, each with a random ID. A project has at most one open lease
// that is bound to a name and not displaced.
type Name string

// ParseName parses a lease's name in Unicode NFC, as Terraform passes it, without surrounding space. It is case-sensitive.
func ParseName(text string) (Name, error) {
	name := norm.NFC.String(strings.TrimSpace(text))
	if length := utf8.RuneCountInString(name); length > MaxNameLength {
		return "", fmt.Errorf("has %d characters; the limit is %d", length, MaxNameLength)
	}
	_, refErr := ParseRef(name)
	switch {
	case name == "":
		return "", errors.New("is empty")
	case !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "", errors.New("has a control character, or another that cannot be printed")
	case refErr == nil:
		return "", errors.New("has the format of a lease ID, which the commands and import could not distinguish from a name")
	}
	return Name(name), nil
}

// Digest is the value of [LabelName] on the name's machines in a project.
func (n Name) Digest(project Project) string {
	if project == DefaultProject {
		return computeDigest([]byte(n))
	}
	return computeDigest([]byte(string(project) + "\x00" + string(n)))
}

// toSlug is the name as the Crabbox CLI can display it, or "" if it has no letter a-z or digit.
func (n Name) toSlug() string {
	slug := strings.Trim(nonSlugPattern.ReplaceAllString(strings.ToLower(string(n)), "-"), "-")
	return strings.TrimRight(slug[:min(len(slug), MaxSlugLength)], "-")
}

// NewRandomID returns an ID for the next lease of a name.
func NewRandomID() ID { return DeriveID(rand.Text()) }
