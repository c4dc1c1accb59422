package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	exitFailure  = 1
	exitUsage    = 2
	exitSettings = 3
	exitConflict = 4
)

// These errors set the exit code of a command whose result already reports the failure.
var (
	errReported         = errors.New("failure already reported in the result")
	errConflictReported = errors.New("conflict already reported in the result")
)

func usagef(format string, args ...any) error {
	return &diagnostic.Error{Code: diagnostic.CodeUsage, Err: fmt.Errorf("%s. See %s --help", fmt.Sprintf(format, args...), app.Name)}
}

// quoteArgument quotes an invalid argument, unless it could be a URL that contains a password.
func quoteArgument(argument string) string {
	if mayContainPassword(argument) {
		return "(an argument that may contain a password)"
	}
	return fmt.Sprintf("%.80q", argument)
}

func mayContainPassword(argument string) bool { return strings.ContainsAny(argument, ":@=") }

// rewriteFlagError rewrites pflag's errors, which include the argument verbatim.
func rewriteFlagError(command string, err error) error {
	if unknownFlagErr, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if unknownFlagErr.GetSpecifiedShortnames() != "" {
			return usagef("%s does not accept -%s; long flags start with two dashes", command, unknownFlagErr.GetSpecifiedName())
		}
		return usagef("%s does not accept %s", command, quoteArgument("--"+unknownFlagErr.GetSpecifiedName()))
	}
	if invalidValueErr, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if mayContainPassword(invalidValueErr.GetValue()) {
			return usagef("the value of --%s is not valid", invalidValueErr.GetFlag().Name)
		}
		return usagef("--%s: %v", invalidValueErr.GetFlag().Name, invalidValueErr.Unwrap())
	}
	if missingValueErr, ok := errors.AsType[*pflag.ValueRequiredError](err); ok {
		return usagef("--%s requires a value", missingValueErr.GetFlag().Name)
	}
	return usagef("a flag is malformed")
}

func wrapOutputError(err error) error {
	if err == nil {
		return nil
	}
	return &diagnostic.Error{Code: diagnostic.CodeOutputFailed, Err: err}
}

// wrapLedgerError adds a code to an error from reading the ledger without the engine.
func wrapLedgerError(id lease.ID, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, lease.ErrNoRecord):
		return &diagnostic.Error{Code: diagnostic.CodeNotFound, LeaseID: id, Err: err}
	}
	return &diagnostic.Error{Code: diagnostic.CodeLedger, LeaseID: id, Err: err}
}

type errorJSON struct {
	Code    diagnostic.Code    `json:"code"`
	Reason  *diagnostic.Reason `json:"reason"`
	LeaseID *lease.ID          `json:"lease_id"`
	Message string             `json:"message"`
}

func newErrorJSON(e diagnostic.Explanation) *errorJSON {
	return &errorJSON{Code: e.Code, Reason: orNull(e.Reason), LeaseID: orNull(e.LeaseID), Message: e.Detail}
}

// finishCommand prints err, if any, and returns the command's exit code.
func (s *session) finishCommand(err error) int {
	switch _, hasCode := errors.AsType[*diagnostic.Error](err); {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitFailure
	case errors.Is(err, errConflictReported):
		return exitConflict
	case errors.Is(err, context.Canceled), !hasCode && errors.Is(err, context.DeadlineExceeded):
		err = &diagnostic.Error{Code: diagnostic.CodeInterrupted, Err: errors.New("the command was interrupted; run it again to resume")}
	}
	e := s.advisor.Explain(err)
	failure := struct {
		Error *errorJSON `json:"error"`
	}{newErrorJSON(e)}
	if !s.json || s.jsonStarted || writeJSON(s.Out, failure) != nil {
		s.printError(e)
	}
	switch e.Code {
	case diagnostic.CodeUsage:
		return exitUsage
	case diagnostic.CodeInvalid:
		return exitSettings
	case diagnostic.CodeConflict, diagnostic.CodeNotFound:
		return exitConflict
	default:
		return exitFailure
	}
}

func (s *session) printError(e diagnostic.Explanation) {
	fmt.Fprintf(s.Err, "Error: %s\n\n%s\n", diagnostic.SanitizeText(e.Summary), e.Detail)
}
