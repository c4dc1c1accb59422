package diagnostic

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestExplain_IncludesRecoveryCommand(t *testing.T) {
	t.Parallel()
	const id = "cbx_0123456789ab"
	newConflict := func(reason Reason, remedy Remedy) Error {
		return Error{Code: CodeConflict, Reason: reason, Remedy: remedy, ImportID: "proxmox_vm/pve1/" + id}
	}
	for failure, command := range map[Error]string{
		{Code: CodeUncertain}:                        "release " + id,
		{Code: CodeUncertain, Remedy: RemedyForget}:  "forget " + id,
		{Code: CodeNotReleased}:                      "",
		{Code: CodeBackend}:                          "",
		{Code: CodeLedger}:                           "doctor",
		{Code: CodeNotFound}:                         "list --all",
		{Code: CodeRejected}:                         "",
		{Code: CodeNotReady}:                         "",
		newConflict(IntentChanged, ""):               "",
		newConflict(Retired, ""):                     "",
		newConflict(IdentityMismatch, ""):            "show " + id,
		newConflict(IdentityMismatch, RemedyRebind):  "rebind " + id,
		newConflict(ScopeChanged, RemedyForget):      "forget " + id,
		newConflict(StillVisible, RemedyRelease):     "release " + id,
		newConflict(UnrecordedMachine, RemedyImport): "import proxmox_vm/pve1/" + id + " --yes",
	} {
		failure.LeaseID, failure.Err = id, errors.New("the cause\n\n  forged command")
		actual := Advisor{}.Explain(fmt.Errorf("wrapped: %w", &failure))
		if actual.Code != failure.Code || actual.Reason != failure.Reason || actual.LeaseID != id || !strings.HasPrefix(actual.Summary, string(failure.Code)) ||
			!strings.HasPrefix(actual.Detail, "the cause    forged command.\n\n") {
			t.Errorf("%s is explained as %+v", failure.Summary(), actual)
		}
		if _, printed, _ := strings.Cut(actual.Detail, "\n\n  "); (printed == "") != (command == "") || !strings.HasSuffix(printed, command) {
			t.Errorf("%s prints the command %q, expected %q", failure.Summary(), printed, command)
		}
	}
	if actual := (Advisor{}).Explain(errors.New("invalid")); actual.Code != CodeInvalid || actual.Detail != "invalid." {
		t.Errorf("a plain error is explained as %+v", actual)
	}
}

func TestExplain_IncludesLogOfExitedMachine(t *testing.T) {
	t.Parallel()
	for name, needsID := range map[lease.Name]bool{"": true, "preview": false} {
		actual := Advisor{}.Explain(&Error{
			Code: CodeNotReady, Name: name, Err: errors.New("exited"), Exited: true, LogTail: "first\n\n\x1b::error::last",
		}).Detail
		if !strings.Contains(actual, "\n\n  | first\n  | \n  |  ::error::last\n\n") || strings.Contains(actual, "resume") ||
			strings.Contains(actual, "lease_id") != needsID || !strings.Contains(actual, "wait_for_ready") {
			t.Errorf("explained as %q", actual)
		}
	}
}

func TestSanitizeText_ReplacesControlCharacters(t *testing.T) {
	t.Parallel()
	if actual, expected := SanitizeText("é 🦀\x1b[2J\r\n\t\u009b\u202e\u2028."), "é 🦀 [2J      ."; actual != expected {
		t.Errorf("SanitizeText = %q, expected %q", actual, expected)
	}
}

func TestExplain_SuggestsForgetOnlyIfUnreachable(t *testing.T) {
	t.Parallel()
	cause := errors.New("the cause")
	for _, code := range []Code{CodeBackend, CodeNotReleased} {
		for err, expected := range map[error]struct{ forget, credential bool }{
			errors.Join(cause, ErrDenied):      {credential: true},
			cause:                              {},
			errors.Join(cause, ErrUnreachable): {forget: true},
		} {
			actual := Advisor{}.Explain(&Error{Code: code, LeaseID: "cbx_0123456789ab", Err: err}).Detail
			if strings.Contains(actual, " forget cbx_") != expected.forget || strings.Contains(actual, "credential") != expected.credential {
				t.Errorf("%s for %T: %s", code, err, actual)
			}
		}
	}
}
