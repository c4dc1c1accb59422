//go:build unix

package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
)

var cloudImage = fmt.Sprintf("{ url = %q, sha256 = %q }", proxmoxtest.ImageURL, proxmoxtest.ImageChecksum)

// assertSeed checks the bytes of the VM's only seed, in which a short file is contiguous.
func assertSeed(t *testing.T, sys *proxmoxtest.System, id string, parts ...string) {
	t.Helper()
	seeds := sys.Sim.ListImportedUploads(sys.GetGuest(t, lease.ID(id)).VMID)
	for _, part := range parts {
		if len(seeds) != 1 || !bytes.Contains(seeds[0], []byte(part)) {
			t.Errorf("%s has %d seeds, expected one with %q", id, len(seeds), part)
		}
	}
}

func TestK3sExample_PassesAddressAndTokenToAgents(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		const token = "canary-k3s-token"
		encodedToken := base64.StdEncoding.EncodeToString([]byte(token))
		sys := proxmoxtest.NewVM(t)
		stack := loadExample(t, cli, "k3s/main.tf", sys.Env())
		stack.Env["TF_VAR_k3s_token"], stack.Env["TF_VAR_cloud_image"] = token, cloudImage
		stack.Env["TF_LOG"], stack.Env["TF_LOG_PATH"] = "trace", filepath.Join(stack.Home, "trace.log")
		stack.Must(os.WriteFile(filepath.Join(stack.Home, "output.txt"), []byte(stack.Apply().AssertOK().Output), 0o600))
		assertNotInFiles(t, encodedToken, stack.Home, filepath.Dir(stack.Env["CRABBOX_LEDGER"]))
		delete(stack.Env, "TF_LOG")
		stack.AssertCleanPlan()

		leases := stack.ReadState()
		server := leases["server"]
		delete(leases, "server")
		assertSeed(t, sys, server.LeaseID, encodedToken, "sh -s - server")
		for _, agent := range leases {
			assertSeed(t, sys, agent.LeaseID, encodedToken, "agent --server https://"+server.IPAddress+":6443")
		}
		if downloadCount, uploads := sys.Sim.DownloadCount(), sys.ListUploads(); len(leases) != 2 || server.IPAddress == "" || downloadCount != 1 || len(uploads) > 0 {
			t.Errorf("the agents are %v, with %d downloads and the uploads %v", leases, downloadCount, uploads)
		}
	})
}

func TestWriteOnlyUserData_IsSentToVMAndNeverStored(t *testing.T) {
	forEachCLI(t, func(t *testing.T, cli string) {
		const secret = "canary-join-token"
		sys := proxmoxtest.NewVM(t)
		stack := NewFixture(t, cli, sys.Env())
		stack.Env["TF_LOG"], stack.Env["TF_LOG_PATH"] = "trace", filepath.Join(stack.Dir, "trace.log")
		// The image and the MTU are unknown in the first plan.
		writeConfiguration := func(wait bool) {
			stack.Configure("variable \"token\" {\n type = string\n ephemeral = true\n}",
				`resource "terraform_data" "input" { input = { image = `+cloudImage+`, mtu = 1400 } }`,
				FormatFixedLease("a", idA, fmt.Sprintf(`proxmox_vm = {
					node                = "pve1"
					image               = terraform_data.input.output.image
					network_options     = { mtu = terraform_data.input.output.mtu }
					user_data_wo        = "#!/bin/sh\njoin ${var.token}"
					wait_for_cloud_init = %t
				}`, wait)),
				FormatNamedLease("b", "b", `proxmox_vm = { template_id = 9000, password_wo = var.token }`))
		}
		writeConfiguration(true)
		stack.Env["TF_VAR_token"] = secret + "-1"
		output := stack.RunCLI("plan", "-out=saved.plan").AssertOK().Output + stack.RunCLI("apply", "saved.plan").AssertOK().Output
		stack.Env["TF_VAR_token"] = secret + "-2"
		writeConfiguration(false)
		output += stack.AssertCleanPlan().Output

		assertSeed(t, sys, idA, "join "+secret+"-1")
		if password := sys.GetGuest(t, lease.ID(stack.ReadState()["b"].LeaseID)).Config["cipassword"]; password != secret+"-1" {
			t.Errorf("cipassword = %q", password)
		}
		stack.Must(stack.Write("output.txt", output))
		assertNotInFiles(t, secret, stack.Dir, stack.Home, filepath.Dir(stack.Env["CRABBOX_LEDGER"]))
	})
}
