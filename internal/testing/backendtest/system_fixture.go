package backendtest

import (
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
)

// A SystemFixture is one test with its system and a [Fixture] on it. A backend's tests embed it.
type SystemFixture[S System] struct {
	*testing.T
	*Fixture
	Sys S
}

// NewSystemFixture returns a fixture with an empty ledger.
func NewSystemFixture[S System](t *testing.T, sys S) SystemFixture[S] {
	t.Helper()
	return SystemFixture[S]{T: t, Fixture: NewFixture(t, sys), Sys: sys}
}

// AddCreateRule applies a fault rule to the system's create requests.
func (f SystemFixture[S]) AddCreateRule(rule faultproxy.Rule) *faultproxy.ActiveRule {
	rule.Match = f.Sys.IsCreate
	return f.Sys.Proxy().AddRule(rule)
}

// AssertRequestCount requires the expected number of matching requests since the proxy's request log was last cleared.
func (f SystemFixture[S]) AssertRequestCount(match func(faultproxy.Request) bool, expected int) {
	f.Helper()
	if actual := len(f.Sys.Proxy().FilterRequests(match)); actual != expected {
		f.Fatalf("%d matching requests were sent, expected %d", actual, expected)
	}
}

// AssertCreateCount is AssertRequestCount for create requests.
func (f SystemFixture[S]) AssertCreateCount(expected int) {
	f.Helper()
	f.AssertRequestCount(f.Sys.IsCreate, expected)
}

// AssertNoWrites requires that no write was sent since the proxy's request log was last cleared.
func (f SystemFixture[S]) AssertNoWrites() {
	f.Helper()
	for _, write := range f.Sys.Proxy().FilterRequests(f.Sys.IsWrite) {
		f.Errorf("the backend was sent %s %s", write.Method, write.Path)
	}
}
