//go:build unix

package e2e

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
)

func TestHistory_DistinguishesReplaceFromDestroy(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		f := newLeaseFixture(t, cli, proxmoxtest.NewVM(t))
		writeConfiguration := func(fixedID lease.ID) {
			f.Configure(FormatFixedLease("a", fixedID, FormatPlainSpec(f.sys)), FormatNamedLease("b", f.name, FormatPlainSpec(f.sys)))
		}
		writeConfiguration(f.fixedID)
		f.Apply().AssertOK()
		writeConfiguration(backendtest.NewID())
		f.Apply("-replace=crabbox_lease.b").AssertOK()
		f.Destroy().AssertOK()

		var history struct {
			Events []struct {
				Event lease.EventKind
				Cause lease.Cause
			}
		}
		f.Must(json.Unmarshal([]byte(f.RunCommand("history", "--json").AssertOK().Stdout), &history))
		var causes []lease.Cause
		for _, event := range history.Events {
			if event.Event == lease.EventRelease {
				causes = append(causes, event.Cause)
			}
		}
		expected := []lease.Cause{lease.CauseDestroy, lease.CauseDestroy, lease.CauseReplace, lease.CauseReplace}
		if diff := cmp.Diff(expected, causes); diff != "" {
			t.Errorf("causes, newest first (-expected +actual):\n%s", diff)
		}
	})
}
