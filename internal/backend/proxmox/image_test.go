package proxmox_test

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/backendtest/proxmoxtest"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const imageURL, imageChecksum = proxmoxtest.ImageURL, proxmoxtest.ImageChecksum

func withImage(overrides attrs) attrs {
	spec := attrs{"template_id": nil, "image": attrs{"url": imageURL, "sha256": imageChecksum}}
	maps.Copy(spec, overrides)
	return spec
}

func TestImage_DownloadsOnce(t *testing.T) {
	bothNodes := withImage(attrs{"node": nil, "target_nodes": []string{proxmoxsim.Node1, proxmoxsim.Node2}})
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"ten leases, and a later run": func(f *fixture) {
			f.acquireLeases(10, 10, withImage(nil))
			f.sim.RevokePrivileges(proxmoxsim.TokenID, "/nodes")
			g := f.acquireGuest(withImage(nil))
			assertEqual(f, "downloads", f.sim.DownloadCount(), 1)
			assertContains(f, g.Config["scsi0"], "size=16G")
			assertContains(f, f.readSeedFile("vendor-data"), "qemu-guest-agent")
			f.assertUploadCount(0)
		},
		"another run's download is awaited": func(f *fixture) {
			gate := f.sim.PauseAt(proxmoxsim.DownloadForked)
			fault := f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*download*/status", Times: proxmoxsim.Always, Effect: proxmoxsim.RejectRequest(http.StatusBadGateway, "")})
			f.assertError(f.tryAcquireWithRetryLimit(withImage(nil)), diagnostic.CodeRejected)
			fault.Remove()
			f.sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/tasks/*download*/status", After: func(proxmoxsim.Request) { gate.Open() }})
			f.acquireGuest(withImage(nil))
			assertEqual(f, "downloads", f.sim.DownloadCount(), 1)
		},
		"each node's local storage": func(f *fixture) {
			f.acquireLeases(4, 4, bothNodes)
			assertEqual(f, "downloads", f.sim.DownloadCount(), 2)
		},
		"shared storage": func(f *fixture) {
			f.sim.AllowImports(proxmoxsim.SharedStorage)
			f.Settings = []byte(`{"import_storage":"shared"}`)
			f.acquireLeases(4, 4, bothNodes)
			assertEqual(f, "downloads", f.sim.DownloadCount(), 1)
		},
		"precheck": func(f *fixture) {
			for expected, download := range []bool{false, true} {
				ctx, eng := f.NewEngine()
				env.Must(f, eng.Precheck(ctx, engine.PrecheckRequest{Intent: f.newSpecRequest(withImage(nil)).Intent, Download: download}))
				assertEqual(f, "writes", len(f.sim.Writes()), expected)
			}
		},
	})
}

func TestImage_ChecksumMismatchDoesNotRetireID(t *testing.T) {
	f := newFixture(t, vm, proxmoxsim.Options{PoolScoped: true})
	f.sim.SetImageChecksum(imageURL, imageChecksum)
	f.assertError(f.tryAcquire(withImage(attrs{"image": attrs{"url": imageURL, "sha256": strings.Repeat("0", 64)}})), diagnostic.CodeRejected, "checksum mismatch")
	f.assertCreateCount(0)
	assertEqual(f, "downloads", f.sim.DownloadCount(), 1)
	f.acquireGuest(withImage(nil))
}
