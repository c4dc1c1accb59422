package session

import (
	"context"
	"errors"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
)

// Advisor returns the formatter for errors and warnings.
func (s *Session) Advisor() diagnostic.Advisor {
	if s.App == nil {
		return s.Build.Advisor
	}
	return s.App.Advisor
}

// ReportError adds a non-nil err to diags, and reports whether err is non-nil.
func (s *Session) ReportError(diags *diag.Diagnostics, err error) bool {
	if err != nil {
		s.addError(diags, err, "")
	}
	return err != nil
}

// addError reports err, followed by hint if that is not empty.
func (s *Session) addError(diags *diag.Diagnostics, err error, hint string) {
	explained := s.Advisor().Explain(err)
	if diagnosticErr, ok := errors.AsType[*diagnostic.Error](err); ok && diagnosticErr.ImportID != "" {
		explained.Detail += "\n\n" + diagnostic.FormatImportHint(diagnosticErr.ImportID)
	}
	if hint != "" {
		explained.Detail += "\n\n" + hint
	}
	if released := s.released.listIDs(); len(released) > 0 {
		explained.Detail += "\n\n" + diagnostic.FormatReleasedNote(released)
	}
	if invalid, ok := errors.AsType[*lease.AttributeError](err); ok && explained.Code == diagnostic.CodeInvalid {
		diags.AddAttributeError(toAttributePath(invalid.Attribute), explained.Summary, explained.Detail)
	} else {
		diags.AddError(explained.Summary, explained.Detail)
	}
}

// AddWarning reports a warning.
func AddWarning(diags *diag.Diagnostics, w diagnostic.Warning) { diags.AddWarning(w.Summary, w.Detail) }

// AddErrorAsWarning reports an error that does not stop the run.
func (s *Session) AddErrorAsWarning(diags *diag.Diagnostics, err error, effect diagnostic.Effect) {
	AddWarning(diags, s.Advisor().AsWarning(err, effect))
}

// AddLeaseWarnings reports the warnings of the engine and the backend.
func AddLeaseWarnings[ID ~string](diags *diag.Diagnostics, id ID, warnings []lease.Warning) {
	for _, warning := range warnings {
		AddWarning(diags, diagnostic.FormatLeaseWarning(id, warning))
	}
}

// AddFaultWarning reports the fault of the lease's machine, if it has one.
func AddFaultWarning(diags *diag.Diagnostics, result engine.Result) {
	if result.Machine != nil && result.Machine.Fault != nil {
		AddWarning(diags, diagnostic.FormatLeaseWarning(result.ID, *result.Machine.Fault))
	}
}

// toAttributePath retains the first two names. A deeper attribute is inside a set, which has no path by name.
func toAttributePath(attribute string) path.Path {
	names := strings.FieldsFunc(attribute, func(r rune) bool { return r == '.' || r == '[' })
	attributePath := path.Root(names[0])
	if len(names) > 1 {
		attributePath = attributePath.AtName(names[1])
	}
	return attributePath
}

// checkHolder warns, once per run, if another holder has adopted the state's lease or another lease has its name.
func (s *Session) checkHolder(ctx context.Context, diags *diag.Diagnostics, state *model.Lease, record lease.Lease) {
	holder := state.Holder
	if _, checked := s.checkedHolders.LoadOrStore(holder, true); checked {
		return
	}
	if record.Supersedes(holder) {
		AddWarning(diags, diagnostic.NewSupersededWarning(record.ID, !record.Phase.IsOpen()))
	}
	if !record.Displaced || !record.Phase.IsOpen() {
		return
	}
	switch other, err := s.App.Engine.LookupName(ctx, record.Name); {
	case err != nil:
		s.AddErrorAsWarning(diags, err, diagnostic.LedgerNotCompared)
	case other.ID != record.ID && other.Phase.IsOpen():
		AddWarning(diags, s.Advisor().NewDisplacedWarning(record.Name, record.ID, other.ID))
	}
}
