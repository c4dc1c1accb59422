package lease

import "fmt"

// An Owner identifies the stack that created a lease. It prevents mistakes, and is not authentication.
type Owner struct {
	// Principal is the configured owner, or else a CI repository or USER@HOST.
	Principal Principal `json:"principal,omitempty"`
	// Directory is the root module's path. It is empty if the principal is configured.
	Directory string `json:"directory,omitempty"`
	// Workspace is empty for the default workspace.
	Workspace string `json:"workspace,omitempty"`
	// Test means that the CLI is running its test command.
	Test bool `json:"test,omitempty"`
}

// A Principal is the person, team or pipeline that an [Owner] belongs to.
type Principal string

// IsZero reports whether no owner is recorded.
func (o Owner) IsZero() bool { return o == Owner{} }

func (o Owner) String() string {
	text := string(o.Principal)
	if o.Directory != "" {
		text += ":" + o.Directory
	}
	if o.Workspace != "" {
		text += fmt.Sprintf(" (workspace %s)", o.Workspace)
	}
	if o.Test {
		text += " (test)"
	}
	return text
}
