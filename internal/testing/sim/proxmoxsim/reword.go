package proxmoxsim

import (
	"errors"
	"net/http"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// rewordText applies Options.RewordErrors.
func (s *Server) rewordText(text string) string {
	if s.opts.RewordErrors {
		return faultproxy.Reword(text)
	}
	return text
}

// rewordError applies Options.RewordErrors, and preserves the status and the parameter names.
func (s *Server) rewordError(err error) error {
	if err == nil || !s.opts.RewordErrors {
		return err
	}
	original := &apiError{status: http.StatusInternalServerError, text: err.Error()}
	errors.As(err, &original)
	reworded := apiError{status: original.status, text: s.rewordText(original.text), noBody: original.noBody}
	if original.params != nil {
		reworded.params = map[string]string{}
	}
	for name, text := range original.params {
		reworded.params[name] = s.rewordText(text)
	}
	return &reworded
}
