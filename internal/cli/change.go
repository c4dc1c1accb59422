package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A change is a command's effect on one lease or, in a dry run, its planned effect.
type change struct {
	engine.Result
	// unchanged means that no write was required.
	unchanged bool
	detail    string
}

// A changeFunc changes a lease, given its record, whose Phase is empty if the ledger has no record.
type changeFunc func(ctx context.Context, a *app.App, before lease.Lease) (change, error)

type changeReport struct {
	DryRun  bool   `json:"dry_run"`
	Changed bool   `json:"changed"`
	Detail  string `json:"detail"`
	// Lease is the record in the ledger. It is null only in the dry run of an import.
	Lease *leaseJSON `json:"lease"`
	// Action is the first write that a dry run would perform.
	Action  string `json:"action,omitempty"`
	planned lease.Lease
}

func (r changeReport) write(w io.Writer) {
	writeLine(w, "%s", r.Detail)
	if r.DryRun && r.Action != "" {
		writeLine(w, "Next action: %s", r.Action)
	}
}

// changeLease runs a command whose operand is a lease ID.
func changeLease(applyChange changeFunc) runFunc {
	return func(ctx context.Context, s *session) error {
		id, err := s.parseLeaseID()
		if err != nil {
			return err
		}
		return s.confirmAndChange(ctx, id, applyChange)
	}
}

// confirmAndChange performs a dry run and prompts, unless --yes is given, and then applies the confirmed change.
func (s *session) confirmAndChange(ctx context.Context, id lease.ID, applyChange changeFunc) error {
	var validateCommit func(lease.Lease) error
	if s.dryRun || !s.skipPrompt {
		plan, err := s.runChange(ctx, readOnly, id, applyChange, nil)
		if err != nil {
			return err
		}
		plan.DryRun = s.dryRun
		if s.dryRun || !plan.Changed {
			return s.printReport(plan)
		}
		plan.write(s.Err)
		if err := s.promptConfirmation(ctx, id); err != nil {
			return err
		}
		validateCommit = requireSameMachine(plan.planned)
	}
	result, err := s.runChange(ctx, readWrite, id, applyChange, validateCommit)
	if err != nil {
		return err
	}
	return s.printReport(result)
}

func (s *session) runChange(ctx context.Context, mode access, id lease.ID, applyChange changeFunc, validateCommit func(lease.Lease) error) (changeReport, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return withApp(s, mode, func(a *app.App) (changeReport, error) {
		before, err := a.Engine.Lookup(ctx, id)
		if err != nil {
			return changeReport{}, err
		}
		now, err := a.Ledger.Now(ctx)
		if err != nil {
			return changeReport{}, wrapLedgerError(id, err)
		}
		a.Engine.ValidateCommit = validateCommit
		c, err := applyChange(ctx, a, before.Lease)
		r := changeReport{Changed: !c.unchanged, Detail: c.detail, planned: c.Lease}
		if c.Planned != nil {
			r.Action = c.Planned.String()
		}
		stored := c.Lease
		if mode == readOnly {
			stored = before.Lease
		}
		if stored.Phase != "" {
			r.Lease = new(newLeaseJSON(stored, now))
		}
		return r, err
	})
}

// requireSameMachine permits commits for the confirmed machine only. The lease's machine may change during the prompt.
func requireSameMachine(confirmed lease.Lease) func(lease.Lease) error {
	return func(l lease.Lease) error {
		if l.Scope == confirmed.Scope && l.Nonce == confirmed.Nonce &&
			(len(confirmed.Identity) == 0 || maps.Equal(l.Identity, confirmed.Identity)) {
			return nil
		}
		return &diagnostic.Error{Code: diagnostic.CodeConflict, Reason: diagnostic.ConcurrentModification, LeaseID: l.ID,
			Err: fmt.Errorf("the command would now apply to %s, which is not the confirmed machine; run it again", l.Describe())}
	}
}

// maxConfirmationBytes prevents an unintentionally piped stream from being read indefinitely.
const maxConfirmationBytes = 1 << 10

// promptConfirmation returns nil only if the response is "y" or "yes".
func (s *session) promptConfirmation(ctx context.Context, id lease.ID) error {
	fmt.Fprint(s.Err, "Continue? [y/N] ")
	responses := make(chan string, 1)
	go func() {
		response, _ := bufio.NewReader(io.LimitReader(s.In, maxConfirmationBytes)).ReadString('\n') // end of input declines
		responses <- response
	}()
	defer fmt.Fprintln(s.Err)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case response := <-responses:
		message := "the response was not yes, so nothing was changed"
		switch normalized := strings.ToLower(strings.TrimSpace(response)); {
		case normalized == "y", normalized == "yes":
			return nil
		case response == "":
			message = "standard input had no response, so nothing was changed. To skip the prompt, add --yes"
		}
		return &diagnostic.Error{Code: diagnostic.CodeNotConfirmed, LeaseID: id, Err: errors.New(message)}
	}
}

// selectTense selects the verb for a dry run or for a real run.
func selectTense(e *engine.Engine, dryRunVerb, pastTenseVerb string) string {
	if e.DryRun {
		return dryRunVerb
	}
	return pastTenseVerb
}
