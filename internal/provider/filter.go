package provider

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/session"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// The filters that crabbox_leases and the list resources share.
const (
	labelsFilter  = "Selects leases that have all of these labels."
	nameFilter    = "Selects named leases by name, or by a prefix that ends in `*`. It is case-sensitive."
	backendFilter = "Selects the leases of one backend, such as `docker`."
)

func describeStatusFilter[Status ~string](statuses []Status) string {
	quoted := make([]string, len(statuses))
	for i, status := range statuses {
		quoted[i] = fmt.Sprintf("`%s`", status)
	}
	return "Selects the leases that have one status in the ledger: " + strings.Join(quoted, ", ") + ". Defaults to every open lease."
}

// visitLeases calls visit with the leases that a configuration's filters select, oldest first. It sends no backend request.
func visitLeases(ctx context.Context, s *session.Session, filters *model.Lease, visit func(fleet.Entry)) error {
	if _, err := s.Engine(); err != nil {
		return err
	}
	for key, value := range tfvalue.As[map[string]tftypes.Value](filters.Attributes[lease.FieldLabels]) {
		if value.IsNull() {
			return lease.NewAttributeError(lease.FieldLabels, "has a null value for the key %.80q, which would select every lease", key)
		}
	}
	// The schema has validated the other filters.
	selector := fleet.Selector{Project: s.App.Engine.Project, Labels: filters.Labels}
	if filters.Has(lease.FieldName) {
		pattern, _ := fleet.ParseNamePattern(filters.Text(lease.FieldName))
		selector.Names = []fleet.NamePattern{pattern}
	}
	if filters.Has(model.AttrBackend) {
		selector.Kinds = []lease.Kind{model.ParseChoice[lease.Kind](filters.Text(model.AttrBackend))}
	}
	if filters.Has(model.AttrStatus) {
		selector.Statuses = []lease.Status{model.ParseChoice[lease.Status](filters.Text(model.AttrStatus))}
	}
	ctx, cancel := context.WithTimeout(ctx, model.DefaultReadTimeout)
	defer cancel()
	now, err := s.App.Ledger.Now(ctx)
	if err != nil {
		return diagnostic.WithCode("", diagnostic.CodeLedger, err)
	}
	for entry, err := range selector.Stream(ctx, s.App.Ledger, now) {
		if err != nil {
			return diagnostic.WithCode("", diagnostic.CodeLedger, err)
		}
		visit(entry)
	}
	return nil
}
