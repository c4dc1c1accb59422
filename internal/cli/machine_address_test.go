package cli

import (
	"fmt"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

func TestShow_ReportsIPAddressWithoutRequiringBackend(t *testing.T) {
	f := newFixture(t)
	l := f.MustAcquire()
	expected := fmt.Sprintf(`"ip_address": %q`, l.Machine.IPAddress)
	assertText(t, f.runCommand(0, "show", string(l.ID), "--json").out, expected)
	assertText(t, f.runCommand(0, "list", "--check", "--json").out, expected)
	assertText(t, f.runCommand(0, "show", string(l.ID)).out, l.Machine.IPAddress)
	assertText(t, f.runCommand(0, "list", "--check").out, l.Machine.IPAddress)

	f.blockResponses()
	assertText(t, f.runCommand(0, "show", string(l.ID), "--json").out, `"result": "unknown"`, `"ip_address": null`)
}

func TestAddressJSON_FormatsPublishedPorts(t *testing.T) {
	machine := &lease.Machine{Outputs: lease.Fields{"ports": []byte(`{"80/tcp": 32768, "53/udp": 53}`)}}
	if _, actual := newAddressJSON(engine.Result{Machine: machine}).formatCells(); actual != "53->53/udp,32768->80/tcp" {
		t.Errorf("the ports are %q", actual)
	}
}
