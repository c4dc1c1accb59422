package e2e

import (
	"io/fs"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/daytonatest"
)

const namedPreview = `resource "crabbox_lease" "preview" {
	name    = "acme/web/pr-42"
	ttl     = "2h"
	labels  = { commit = "abc" }
	daytona = { user = "root", auto_stop = "1h" }
}`

// assertImportedUnchanged applies the fixture's imports and destroys them. The machines must be the existing ones.
func assertImportedUnchanged(t *testing.T, stack *Fixture, sys *daytonatest.System, summary string) {
	t.Helper()
	writeCount := len(sys.Sim.ListWriteRequests())
	stack.Apply().AssertOK(summary + " imported, 0 added, 0 changed, 0 destroyed")
	if sent := sys.Sim.ListWriteRequests()[writeCount:]; len(sent) > 0 {
		t.Errorf("the import sent %v", sent)
	}
	stack.Destroy().AssertOK()
	if remaining := sys.Sim.ListUndestroyedSandboxes(); len(remaining) > 0 {
		t.Errorf("destroy did not delete %v", remaining)
	}
}

func TestNamedLease_ImportGeneratesConfiguration(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		sys := daytonatest.New(t)
		firstStack := NewFixture(t, cli, sys.Env())
		firstStack.Configure(namedPreview)
		firstStack.Apply().AssertOK()

		stack := firstStack.NewSibling()
		importArgument := map[string]string{"terraform": `identity = { name = "acme/web/pr-42" }`, "tofu": `id = "acme/web/pr-42"`}[cli]
		stack.Configure("import {\n to = crabbox_lease.preview\n " + importArgument + "\n}")
		stack.RunCLI("plan", "-generate-config-out=generated.tf").AssertOK()
		assertImportedUnchanged(t, stack, sys, "1")
	})
}

// OpenTofu has no query command.
func TestExample_QueryListsLeases(t *testing.T) {
	t.Parallel()
	sys := daytonatest.New(t)
	firstStack := NewFixture(t, "terraform", sys.Env())
	firstStack.Configure(namedPreview, FormatFixedLease("a", idA, `daytona = {}`, `labels = { team = "build" }`))
	firstStack.Apply().AssertOK()
	loadExample(t, "terraform", "data-sources/crabbox_leases/data-source.tf", firstStack.Env).RunCLI("plan").AssertOK("acme/web/pr-42")

	stack := firstStack.NewSibling()
	for _, resource := range []string{"crabbox_lease", "crabbox_fixed_lease"} {
		text, err := fs.ReadFile(examples, "list-resources/"+resource+"/list-resource.tfquery.hcl")
		stack.Must(err)
		stack.Must(stack.Write(resource+".tfquery.hcl", string(text)))
	}
	stack.RunCLI("query", "-generate-config-out=generated.tf").AssertOK("acme/web/pr-42", idA)
	assertImportedUnchanged(t, stack, sys, "2")
}
