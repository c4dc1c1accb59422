package backendtest

import (
	"maps"
	"slices"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// Run checks the full contract. Each case creates a dedicated system with openSystem.
func Run(t *testing.T, openSystem func(testing.TB) System) {
	t.Helper()
	RunWithoutFaults(t, func(tb testing.TB) Installation { return openSystem(tb) })
	runCases(t, openSystem, errorResponseCases)
	runCases(t, openSystem, otherCases)
}

// RunWithRewordedErrors checks the contract against a server whose error texts are all unknown. The system's
// proxy rewords error responses, and openSystem may return a simulator that rewords the texts in its other
// responses, such as a task's exit status. Outside the full matrix, only the cases that depend on
// error responses run.
func RunWithRewordedErrors(t *testing.T, openSystem func(testing.TB) System) {
	t.Helper()
	openReworded := func(tb testing.TB) System {
		sys := openSystem(tb)
		sys.Proxy().RewordErrors()
		return sys
	}
	RunWithoutFaults(t, func(tb testing.TB) Installation { return openReworded(tb) })
	runCases(t, openReworded, errorResponseCases)
	if env.IsFullMatrix() {
		runCases(t, openReworded, otherCases)
	}
}

// errorResponseCases cause the server itself to send an error response on which the result depends.
var errorResponseCases = map[string]func(testCase){
	"a create duplicated by a gateway creates one machine": checkDuplicateCreate,
	"the ID can be reused after an unknown rejection":      checkUnknownRejection,
	"a lost response to any write is recovered":            checkLostResponses,
	"a deleted machine is tombstoned with no write":        checkVanishedMachine,
	"precheck rejects a missing source with no write":      checkPrecheck,
}

var otherCases = map[string]func(testCase){
	"the intent is durable before the create is sent":     checkIntentPersistedBeforeCreate,
	"inspection has bounded cost and writes nothing":      checkInspectionCost,
	"a create whose response is lost is not resent":       checkLostCreateResponse,
	"a duplicate create's machine is not created again":   checkDuplicateCreateThenDeletion,
	"a create that was lost is never resent":              checkLostCreate,
	"a rejected create that is delivered is tracked":      checkDeliveryAfterRejection,
	"a delayed create is adopted":                         checkDelayedCreate,
	"a create after the tombstone is reaped":              checkCreateAfterTombstone,
	"a crash at any write of acquire is resumed":          checkCrashInAcquire,
	"a crash at any write of release is resumed":          checkCrashInRelease,
	"requests are retried during an API restart":          checkAPIRestart,
	"a false tombstone's machine is reported":             checkFalseTombstone,
	"a foreign machine at the address is unchanged":       checkForeignMachine,
	"a machine with another identity is unchanged":        checkIdentityMismatch,
	"a scope change is not treated as absence":            checkScopeChange,
	"an error or an invalid response is not absence":      checkInvalidResponses,
	"an expired named lease is retained for grace_period": checkGracePeriod,
	"a named lease is renewed, expires and is reacquired": checkNamedLeaseLifecycle,
	"a named lease's stopped machine is started":          checkNamedLeaseStart,
	"a named lease's lost create is retried in one run":   checkNamedLeaseLostCreate,
	"an unrecorded named lease conflicts and is imported": checkNamedLeaseLostLedger,
}

func runCases(t *testing.T, openSystem func(testing.TB) System, cases map[string]func(testCase)) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cases[name](newTestCase(t, openSystem))
		})
	}
}

// A testCase contains the test, the system and the fixture of one case.
type testCase struct {
	SystemFixture[System]
	openSystem func(testing.TB) System
}

func newTestCase(t *testing.T, openSystem func(testing.TB) System) testCase {
	t.Helper()
	return testCase{NewSystemFixture(t, openSystem(t)), openSystem}
}

// runVariant runs a variant of the case in a new test case.
func (tc testCase) runVariant(name string, run func(testCase)) {
	tc.Run(name, func(t *testing.T) { run(newTestCase(t, tc.openSystem)) })
}
