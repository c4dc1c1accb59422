package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// buildResult returns the lease in its final state, and the error of its last action.
func (op *operation) buildResult(last reconcile.Action) (Result, error) {
	result := Result{
		Lease: op.lease, Status: op.lease.Status(op.now), Now: op.now, Machine: cmp.Or(op.observed.Owned, op.dryRun.deleted),
		Warnings: op.warnings, Planned: op.dryRun.planned,
	}
	if last.Err == nil {
		return result, nil
	}
	failure := *last.Err
	failure.Err, failure.Name = op.redactError(failure.Err), cmp.Or(op.lease.Name, op.intent.Name)
	failure.Changed = op.lastChange != "" && !op.DryRun
	failure.StartFailed = op.lastChange == reconcile.Start && !op.progress.Started && op.observed.Err != nil
	if last.Kind == reconcile.Fail {
		return result, &failure
	}
	if result.Problem = &failure; failure.Code == diagnostic.CodeConflict {
		result.Status, result.Machine = lease.StatusConflict, nil
	}
	return result, nil
}

// withExitLog adds the machine's last output to a failure that its exit has caused.
func (op *operation) withExitLog(ctx context.Context, failed reconcile.Action) reconcile.Action {
	readLog, failure := op.observation.ExitLog, *failed.Err
	if readLog == nil || op.observed.Owned == nil || failure.Code != diagnostic.CodeNotReady {
		return failed
	}
	tail, err := readLog(ctx)
	if err != nil {
		failure.Err = fmt.Errorf("%w (%s)", failure.Err, err.Error())
	}
	failure.Exited, failure.LogTail = true, op.getSecrets().Redact(tail)
	failed.Err = &failure
	return failed
}

func (op *operation) addWarnings(warnings []lease.Warning) {
	for _, warning := range warnings {
		if warning.Message = op.getSecrets().Redact(warning.Message); !slices.Contains(op.warnings, warning) {
			op.warnings = append(op.warnings, warning)
		}
	}
}

func (op *operation) getSecrets() lease.Secrets {
	if op.intent.Spec == nil {
		return nil
	}
	return op.intent.ListSecrets()
}

// sanitizeMessage removes secrets, and bytes that a database rejects, from a backend's message.
func (op *operation) sanitizeMessage(message string) string {
	return strings.ToValidUTF8(strings.ReplaceAll(op.getSecrets().Redact(message), "\x00", ""), "?")
}

// redactError prevents a backend that quotes the request from leaking its secrets.
func (op *operation) redactError(err error) error {
	return &wrappedError{op.getSecrets().Redact(err.Error()), []error{err}}
}
