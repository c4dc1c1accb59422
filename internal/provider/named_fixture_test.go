package provider

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/terraform"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/app"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

const namedAddress = "crabbox_lease.a"

func formatNamedLease(name string, lines ...string) string {
	return fmt.Sprintf("resource \"crabbox_lease\" \"a\" {\n name = %q\n %s\n}\n", name, strings.Join(lines, "\n "))
}

func formatImport(address, id string) string {
	return fmt.Sprintf("import {\n to = %s\n id = %q\n}\n", address, id)
}

func expectNamedAction(action plancheck.ResourceActionType, extraChecks ...plancheck.PlanCheck) resource.ConfigPlanChecks {
	return resource.ConfigPlanChecks{PreApply: append(extraChecks, plancheck.ExpectResourceAction(namedAddress, action))}
}

// expectReplacePaths checks which attributes the plan reports as forcing a replacement.
type expectReplacePaths string

func (expected expectReplacePaths) CheckPlan(_ context.Context, req plancheck.CheckPlanRequest, resp *plancheck.CheckPlanResponse) {
	for _, change := range req.Plan.ResourceChanges {
		if actual := fmt.Sprint(change.Change.ReplacePaths); change.Address == namedAddress && actual != string(expected) {
			resp.Error = fmt.Errorf("replaced because of %s, expected %s", actual, expected)
		}
	}
}

// openApp opens the fixture's ledger and backend, as another run would.
func (f *fixture) openApp() *app.App {
	application, err := f.build.Open(app.Settings{})
	env.Check(f.t, err)
	f.t.Cleanup(func() { env.Check(f.t, application.Close()) })
	return application
}

func (f *fixture) getCurrentLease() engine.Result {
	result, err := f.openApp().Engine.LookupName(f.t.Context(), leaseName)
	env.Check(f.t, err)
	return result
}

// acquireLeaseWithoutState creates a lease that is in no state.
func (f *fixture) acquireLeaseWithoutState(intent lease.Intent, spec string) engine.Result {
	var err error
	intent.Spec, err = f.Driver().ParseSpec([]byte(spec))
	env.Check(f.t, err)
	application := f.openApp()
	result, err := application.Engine.Acquire(f.t.Context(), engine.Request{Intent: intent, Owner: application.Owner(), WaitForReady: true})
	env.Check(f.t, err)
	return result
}

// editRecord changes the name's current record without the engine.
func (f *fixture) editRecord(change func(*lease.Lease)) {
	record := f.getCurrentLease().Lease
	change(&record)
	env.Check(f.t, f.openApp().Ledger.Commit(f.t.Context(), engine.Change{Lease: record, Annotation: engine.Annotation{Note: "edited by a test"}}))
}

func checkCondition(description string, condition func() bool) resource.TestCheckFunc {
	return func(*terraform.State) error {
		if !condition() {
			return fmt.Errorf("condition is false: %s", description)
		}
		return nil
	}
}

// A warningLog records the summaries of warnings, which terraform-plugin-testing does not expose.
type warningLog struct {
	mu        sync.Mutex
	summaries []string
}

func (w *warningLog) addWarnings(call string, diags []*tfprotov6.Diagnostic) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range diags {
		if d.Severity == tfprotov6.DiagnosticSeverityWarning {
			w.summaries = append(w.summaries, call+" "+d.Summary)
		}
	}
}

// expectWarnings checks that a warning has begun with each prefix since the last check, as in "plan lease_adopted".
func (w *warningLog) expectWarnings(prefixes ...string) resource.TestCheckFunc {
	return func(*terraform.State) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		summaries := w.summaries
		w.summaries = nil
		for _, prefix := range prefixes {
			if !slices.ContainsFunc(summaries, func(summary string) bool { return strings.HasPrefix(summary, prefix) }) {
				return fmt.Errorf("no warning %q among %q", prefix, summaries)
			}
		}
		return nil
	}
}

func (f *fixture) logWarnings() *warningLog {
	log, newServer := &warningLog{}, f.server
	f.server = func() tfprotov6.ProviderServer {
		server, _ := newServer().(frameworkServer)
		return warningLoggingServer{server, log}
	}
	return log
}

type warningLoggingServer struct {
	frameworkServer
	log *warningLog
}

func (s warningLoggingServer) ReadResource(
	ctx context.Context, request *tfprotov6.ReadResourceRequest,
) (*tfprotov6.ReadResourceResponse, error) {
	response, err := s.frameworkServer.ReadResource(ctx, request)
	s.log.addWarnings("read", response.Diagnostics)
	return response, err
}

func (s warningLoggingServer) PlanResourceChange(
	ctx context.Context, request *tfprotov6.PlanResourceChangeRequest,
) (*tfprotov6.PlanResourceChangeResponse, error) {
	response, err := s.frameworkServer.PlanResourceChange(ctx, request)
	s.log.addWarnings("plan", response.Diagnostics)
	return response, err
}

func (s warningLoggingServer) ApplyResourceChange(
	ctx context.Context, request *tfprotov6.ApplyResourceChangeRequest,
) (*tfprotov6.ApplyResourceChangeResponse, error) {
	response, err := s.frameworkServer.ApplyResourceChange(ctx, request)
	s.log.addWarnings("apply", response.Diagnostics)
	return response, err
}
