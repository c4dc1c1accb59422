package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// referenceHelp is part of the help of each command that accepts a REF.
const referenceHelp = `

REF is a lease ID, or within the project a lease's name, or a machine's name or VMID. A name selects its
open lease, or else its latest. A REF that is no open lease's name and matches several leases is rejected.`

// maxMatchesListed is the maximum number of leases in an ambiguity error.
const maxMatchesListed = 20

// mistypedIDPattern matches a reference that is a usage error if it resolves to no lease: a malformed ID, one with no prefix, or a URL.
var mistypedIDPattern = regexp.MustCompile(`(?i)^cbx|^[0-9a-f]{12}$|://`)

// resolveOperand resolves the command's REF.
func (s *session) resolveOperand(ctx context.Context) (lease.ID, error) {
	return withApp(s, readOnly, func(a *app.App) (lease.ID, error) { return s.resolveReference(ctx, a, s.args[0]) })
}

// resolveReference returns the one lease that text refers to, as [referenceHelp] describes. It calls
// no backend, and does not check that the ledger has a lease that is specified by its ID.
func (s *session) resolveReference(ctx context.Context, a *app.App, text string) (lease.ID, error) {
	if id, err := lease.ParseID(text); err == nil {
		return id, nil
	}
	name, err := lease.ParseName(text)
	if err != nil {
		return "", usagef("%s is not a lease ID (cbx_ and 12 hexadecimal digits), and as a name it %v", quoteArgument(text), err)
	}
	matches, err := s.findMatches(ctx, a.Ledger, a.Engine.Project, name)
	switch {
	case err != nil:
		return "", wrapLedgerError("", err)
	case len(matches) == 1:
		return matches[0].ID, nil
	case len(matches) > 1:
		return "", s.newAmbiguityError(name, matches)
	case mistypedIDPattern.MatchString(string(name)):
		return "", usagef("%s is not a lease ID: expected cbx_ and 12 hexadecimal digits", quoteArgument(text))
	}
	message := fmt.Sprintf("in project %s, no lease has the name %s, and no open lease has a machine with that name or VMID.",
		a.Engine.Project, quoteArgument(string(name)))
	if !strings.HasSuffix(string(name), "*") {
		message += formatProjectHint(ctx, a, fleet.Selector{Project: a.Engine.Project, Names: []fleet.NamePattern{fleet.NamePattern(name)}})
	}
	return "", &diagnostic.Error{Code: diagnostic.CodeNotFound, Err: errors.New(message)}
}

// A referenceLedger is the subset of the ledger that findMatches reads.
type referenceLedger interface {
	Get(ctx context.Context, id lease.ID) (lease.Lease, error)
	GetByName(ctx context.Context, project lease.Project, name lease.Name) (lease.Lease, error)
	ListOpenByReference(ctx context.Context, project lease.Project, reference string) ([]lease.Lease, error)
}

// findMatches reads one lease if text is an open lease's name, and otherwise searches the open leases.
func (s *session) findMatches(ctx context.Context, source referenceLedger, project lease.Project, text lease.Name) ([]lease.Lease, error) {
	namedLease, err := source.GetByName(ctx, project, text)
	if err != nil && !errors.Is(err, lease.ErrNoRecord) || namedLease.Phase.IsOpen() && !namedLease.Displaced {
		return []lease.Lease{namedLease}, err
	}
	openLeases, err := source.ListOpenByReference(ctx, project, string(text))
	if err != nil {
		return nil, err
	}
	matches := slices.DeleteFunc(openLeases, func(l lease.Lease) bool {
		return l.Name != text && !strings.EqualFold(string(l.Address), string(text)) && !strings.EqualFold(s.getHostname(l), string(text))
	})
	var byMachineName lease.Lease
	if id, ok := parseMachineName(string(text)); ok {
		if byMachineName, err = source.Get(ctx, id); err != nil && !errors.Is(err, lease.ErrNoRecord) {
			return nil, err
		}
	}
	// A name matches after its lease has ended, so that a repeated release cannot resolve to an equal VMID.
	for _, l := range []lease.Lease{namedLease, byMachineName} {
		if l.Phase != lease.Unrecorded && l.Project == project && !slices.ContainsFunc(matches, func(match lease.Lease) bool { return match.ID == l.ID }) {
			matches = append(matches, l)
		}
	}
	return matches, nil
}

// getHostname returns the name that a machine has instead of [lease.ID.MachineName], or "".
func (s *session) getHostname(l lease.Lease) (hostname string) {
	driver, _ := s.build.FindDriver(l.Kind)
	_ = json.Unmarshal(l.Intent.ExtractNested(l.Kind)[driver.HostnameAttribute], &hostname) // the attribute may be unset
	return hostname
}

// parseMachineName is the inverse of [lease.ID.MachineName].
func parseMachineName(name string) (lease.ID, bool) {
	id, err := lease.ParseID("cbx_" + name[strings.LastIndex(name, "-")+1:])
	return id, err == nil && strings.EqualFold(id.MachineName(), name)
}

func (s *session) newAmbiguityError(text lease.Name, matches []lease.Lease) error {
	var descriptions []string
	for _, l := range matches[:min(len(matches), maxMatchesListed)] {
		entry := fmt.Sprintf("%s is %s %s in %s", l.ID, l.Kind, l.Address, l.Scope)
		if l.Name != "" {
			entry += fmt.Sprintf(", named %q", l.Name)
		}
		if hostname := s.getHostname(l); hostname != "" {
			entry += fmt.Sprintf(", with the hostname %q", hostname)
		}
		if !l.Phase.IsOpen() {
			entry += ", and is " + string(l.Phase)
		}
		descriptions = append(descriptions, entry)
	}
	return diagnostic.NewConflictError("", diagnostic.AmbiguousReference, "", "%s matches %d leases, so specify a lease ID: %s",
		quoteArgument(string(text)), len(matches), strings.Join(descriptions, "; "))
}
