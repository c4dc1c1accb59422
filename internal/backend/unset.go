package backend

import "fmt"

// An UnsetError reports that a connection setting is missing, and how to set it.
type UnsetError struct {
	Err error
	// Attributes are those of the provider block, and Variables the equivalent environment variables.
	Attributes, Variables string
}

func (e *UnsetError) Error() string {
	return fmt.Sprintf("%v: set %s, or %s", e.Err, e.Attributes, e.Variables)
}

func (e *UnsetError) Unwrap() error { return e.Err }

// WithoutAttributes is the error for a program that reads no provider block.
func (e *UnsetError) WithoutAttributes() error {
	return fmt.Errorf("%w: set %s (this command reads no provider block)", e.Err, e.Variables)
}
