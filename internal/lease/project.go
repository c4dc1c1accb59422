package lease

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// A Project is a namespace of names. Lease IDs are global.
type Project string

// DefaultProject is the zero value, which is displayed as "default".
const DefaultProject Project = ""

const defaultProjectName = "default"

// labelValuePattern matches a label value that is valid on every backend.
var labelValuePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?$`)

// ParseProject parses a project's name, ignoring letter case and surrounding space.
func ParseProject(text string) (Project, error) {
	switch name := strings.ToLower(strings.TrimSpace(text)); {
	case name == defaultProjectName:
		return DefaultProject, nil
	case labelValuePattern.MatchString(name):
		return Project(name), nil
	}
	return "", fmt.Errorf("%.80q is not a project name: expected 1 to 63 letters, digits and inner - or _", text)
}

func (p Project) String() string { return cmp.Or(string(p), defaultProjectName) }

// MarshalText writes the display name.
func (p Project) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText is [ParseProject].
func (p *Project) UnmarshalText(text []byte) (err error) {
	*p, err = ParseProject(string(text))
	return err
}
