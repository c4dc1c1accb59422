package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/fleet"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	lastSuccessMetric = "crabbox_reap_last_success_timestamp_seconds"
	// maxMetricsFileBytes is enough for tens of thousands of projects.
	maxMetricsFileBytes = 32 << 20
)

// loadMetricsData reads the pools, the time, the open leases and the quotas.
func (s *ledgerState) loadMetricsData(ctx context.Context, a *app.App) (err error) {
	if s.pools, err = listPoolStatuses(ctx, a); err != nil {
		return err
	}
	if s.now, err = a.Ledger.Now(ctx); err != nil {
		return err
	}
	if s.open, err = a.Ledger.List(ctx, engine.OpenLeases); err != nil {
		return err
	}
	policies, err := a.Ledger.ListPolicies(ctx)
	for _, policy := range policies {
		quota, err := a.Ledger.GetQuota(ctx, policy.Project)
		if err != nil {
			return err
		}
		s.quotas = append(s.quotas, quota)
	}
	return err
}

// writeMetrics replaces the file atomically. Every metric is a gauge, since a process may exit after
// one round, and no label contains a lease's name or labels.
func (run reapRun) writeMetrics(r *round, succeeded bool) error {
	lastSuccess, err := readLastSuccess(run.metricsFile)
	if err != nil {
		return fmt.Errorf("--metrics-file: %w", err)
	}
	registry := prometheus.NewRegistry()
	registerGauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
		registry.MustRegister(vector)
		return vector
	}
	now, success := float64(time.Now().Unix()), 0.0
	if succeeded {
		lastSuccess, success = now, 1
	}
	registerGauge("crabbox_reap_last_run_timestamp_seconds", "When the last round ended.").With(nil).Set(now)
	registerGauge("crabbox_reap_success", "Whether the last round succeeded.").With(nil).Set(success)
	registerGauge(lastSuccessMetric, "When a round last succeeded, or 0.").With(nil).Set(lastSuccess)

	warnings, counts := registerGauge("crabbox_reap_warnings", "Warnings of the last round.", "code"), r.countWarnings()
	for _, code := range diagnostic.ReapWarnings {
		warnings.WithLabelValues(string(code)).Set(float64(counts[code]))
	}
	outcomes := registerGauge("crabbox_reap_outcomes", "Outcomes of the last round.", "backend", "verdict")
	for _, backend := range run.listBackends() {
		for _, result := range resultOrder {
			outcomes.WithLabelValues(backend, string(result)).Set(0)
		}
	}
	for _, o := range r.outcomes {
		outcomes.WithLabelValues(formatLabel(o.Kind), string(o.Result)).Inc()
	}
	// A ledger that could not be read must not be reported as empty.
	if r.ledger != nil && !r.ledger.missing {
		run.countLeases(r.ledger,
			registerGauge("crabbox_open_leases", "Leases that may have a machine.", "backend", "project", "status"),
			registerGauge("crabbox_overdue_leases", "Open leases whose stop or deletion is overdue.", "backend", "project"))
		countProjects(r.ledger,
			registerGauge("crabbox_project_open_leases", "Leases that count against max_leases.", "project"),
			registerGauge("crabbox_project_max_leases", "The limit, if the project has one.", "project"),
			registerGauge("crabbox_project_waiting_creates", "Creates that are queued for a slot.", "project"))
		countPools(r.ledger,
			registerGauge("crabbox_pool_size", "The idle machines that the pool should have.", "project", "pool"),
			registerGauge("crabbox_pool_machines", "The idle machines that the pool has.", "project", "pool", "state"),
			registerGauge("crabbox_pool_refill_failures", "Refills that have failed since the last that succeeded.", "project", "pool"))
	}
	if err := prometheus.WriteToTextfile(run.metricsFile, registry); err != nil {
		return fmt.Errorf("--metrics-file: %w", err)
	}
	return nil
}

func (run reapRun) countLeases(state *ledgerState, openGauge, overdueGauge *prometheus.GaugeVec) {
	for _, backend := range run.listBackends() {
		overdueGauge.WithLabelValues(backend, lease.DefaultProject.String()).Set(0)
		for _, status := range fleet.ListOpenStatuses() {
			openGauge.WithLabelValues(backend, lease.DefaultProject.String(), string(status)).Set(0)
		}
	}
	for _, l := range state.open {
		if !run.coversKind(l.Kind) {
			continue
		}
		backend, project := formatLabel(l.Kind), formatLabel(l.Project.String())
		openGauge.WithLabelValues(backend, project, string(l.Status(state.now))).Inc()
		if l.IsOverdue(state.now) && (l.IsDue(state.now) || l.StopPending) {
			overdueGauge.WithLabelValues(backend, project).Inc()
		}
	}
}

func countProjects(state *ledgerState, openGauge, limitGauge, waitingGauge *prometheus.GaugeVec) {
	for _, l := range state.open {
		openGauge.WithLabelValues(formatLabel(l.Project.String())).Inc()
	}
	for _, quota := range state.quotas {
		project := formatLabel(quota.Project.String())
		openGauge.WithLabelValues(project).Add(0)
		if quota.MaxLeases != nil {
			limitGauge.WithLabelValues(project).Set(float64(*quota.MaxLeases))
			waitingGauge.WithLabelValues(project).Set(float64(len(quota.Requests)))
		}
	}
}

func countPools(state *ledgerState, sizeGauge, machineGauge, failureGauge *prometheus.GaugeVec) {
	for _, pool := range state.pools {
		project, name := formatLabel(pool.Project.String()), formatLabel(pool.Name)
		sizeGauge.WithLabelValues(project, name).Set(float64(pool.Size))
		machineGauge.WithLabelValues(project, name, "ready").Set(float64(pool.readyCount))
		machineGauge.WithLabelValues(project, name, "unfinished").Set(float64(pool.unfinishedCount))
		failureGauge.WithLabelValues(project, name).Set(float64(pool.FailureCount))
	}
}

// listBackends returns the backends that this run reaps.
func (run reapRun) listBackends() []string {
	return slices.DeleteFunc(run.build.ListKinds(), func(name string) bool { return !run.coversKind(lease.Kind(name)) })
}

// formatLabel returns valid UTF-8 for any text: the client library panics on anything else.
func formatLabel[T ~string](text T) string { return diagnostic.SanitizeText(string(text)) }

// readLastSuccess reads the time from the file that an earlier round wrote. It rejects any
// other file that has content, which a mistyped path would otherwise overwrite.
func readLastSuccess(path string) (float64, error) {
	foreignFileErr := fmt.Errorf("%s was not written by reap, so it was not replaced; remove it, or specify another path", path)
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return 0, nil
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular() || info.Size() > maxMetricsFileBytes:
		return 0, foreignFileErr
	}
	text, err := os.ReadFile(path)
	if err != nil || len(text) == 0 {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	samples := families[lastSuccessMetric].GetMetric()
	isForeignMetric := func(name string) bool { return !strings.HasPrefix(name, "crabbox_") }
	if err != nil || len(samples) == 0 || slices.ContainsFunc(slices.Collect(maps.Keys(families)), isForeignMetric) {
		return 0, foreignFileErr
	}
	return samples[0].GetGauge().GetValue(), nil
}
