package session

import (
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A policy or a pool has an owner and a holder, as a lease does. So the Delete of an object that was
// replaced, renamed or imported elsewhere does not delete the record that its successor has created.

// NewHolderAttribute returns the schema of the holder attribute of a policy or pool.
func NewHolderAttribute() schema.Attribute {
	return schema.StringAttribute{
		Computed: true, PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()},
		MarkdownDescription: "The token of the one Terraform object that may delete it.",
	}
}

// ReportDeletionError reports the error of deleting a policy or pool. [lease.ErrSuperseded] is only a warning.
func (s *Session) ReportDeletionError(diags *diag.Diagnostics, err error, objectType, name string) {
	if errors.Is(err, lease.ErrSuperseded) {
		AddWarning(diags, diagnostic.NewRetainedForSuccessorWarning(objectType, name))
		return
	}
	s.ReportLedgerError(diags, err)
}

// ReportLedgerError is [Session.ReportError] for an error of the ledger that may have no code.
func (s *Session) ReportLedgerError(diags *diag.Diagnostics, err error) bool {
	return err != nil && s.ReportError(diags, diagnostic.WithCode("", diagnostic.CodeLedger, err))
}
