package proxmoxsim_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

// These tests cover behavior that was observed on real servers and is not in the recordings.

func TestResponse_OmitsServerHeaderOnlyFromGateway(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		effect proxmoxsim.Effect
		server string
	}{
		"a Proxmox error":   {server: proxmoxsim.ServerHeader},
		"an injected error": {proxmoxsim.RejectRequest(500, "new message"), proxmoxsim.ServerHeader},
		"a 502":             {effect: proxmoxsim.RejectRequest(502, "")},
		"a gateway's 403":   {effect: proxmoxsim.RejectRequest(403, "").FromGateway()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startSimulator(t, proxmoxsim.Options{})
			c.InjectFault(proxmoxsim.Fault{Effect: tc.effect, Times: proxmoxsim.Always})
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.URL()+"/api2/json"+vmPath+"/config", nil)
			if err != nil {
				t.Fatal(err)
			}
			req.Header = c.header
			resp, err := c.http.Do(req)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = resp.Body.Close() }()
			assertEqual(t, "Server", resp.Header.Get("Server"), tc.server)
			assertEqual(t, "has a data key", strings.Contains(c.getOutcome("GET "+vmPath+"/config"), `"data":`), tc.server != "")
		})
	}
}

func TestCluster_ListsGuestNamesFromStatistics(t *testing.T) {
	t.Parallel()
	const listRequest = "GET /cluster/resources?type=vm"
	delayedStats := proxmoxsim.Options{StatsInterval: time.Hour}
	runScenarios(t, map[string]scenario{
		"tags and lock are current, and the name is stale until PushStats": {delayedStats, func(c *client) {
			c.assertOutcome(cloneVM+"&name=first", "task OK")
			c.EditConfig(200, proxmoxsim.Config{"tags": "a", "lock": "backup"})
			c.assertOutcome(listRequest, `{"id":"qemu/200","lock":"backup","node":"pve1","status":"unknown","tags":"a","type":"qemu"`)
			c.assertOutcome("GET /nodes/pve1/qemu", `"lock":"backup","name":"first","status":"stopped","tags":"a"`, "!marker")
			c.PushStats()
			c.assertOutcome(listRequest, `"name":"first","node":"pve1","status":"stopped","tags":"a","template":0`, "!marker")
		}},
		"a reused VMID is listed with the earlier guest's name": {delayedStats, func(c *client) {
			c.AddGuest(proxmoxsim.Guest{VMID: 200, Config: proxmoxsim.Config{"name": "earlier"}})
			c.RemoveGuest(200)
			c.assertOutcome(cloneVM+"&name=later", "task OK")
			c.assertOutcome(listRequest, "earlier", "!later")
			c.PushStats()
			c.assertOutcome(listRequest, "later", "!earlier")
		}},
		"a guest with no name is listed by its VMID": {run: func(c *client) {
			c.AddGuest(proxmoxsim.Guest{VMID: 200})
			c.AddGuest(proxmoxsim.Guest{VMID: 201, Kind: proxmoxsim.LXC, Config: proxmoxsim.Config{"hostname": ""}})
			c.assertOutcome(listRequest, `"name":"VM 200"`, `"name":"CT201"`)
		}},
		"thousands of unrelated guests are listed by name": {delayedStats, func(c *client) {
			c.AddUnrelatedGuests(10000, 2000)
			assertEqual(c.t, "names", strings.Count(c.getOutcome(listRequest), `"name":"unrelated-`), 2000)
			assertEqual(c.t, "created", len(c.ListCreatedGuests()), 0)
		}},
	})
}

func TestCreateContainer_ReturnsSynchronousErrors(t *testing.T) {
	t.Parallel()
	c := startSimulator(t, proxmoxsim.Options{})
	c.assertOutcome(strings.TrimSuffix(createCT, ".tar.zst"), "500 unable to parse directory volume name 'vztmpl/debian")
	c.EditConfig(proxmoxsim.CTTemplate, proxmoxsim.Config{"mp0": "/srv/data,mp=/data"})
	c.assertOutcome(cloneCT, "500 unable to clone mountpoint 'mp0' (type bind)")
	c.SetStorageOnline(proxmoxsim.LocalStorage, false)
	c.assertOutcome(createCT, "500 unable to activate storage 'local-lvm' - ")
	c.SetStorageOnline(proxmoxsim.SharedStorage, false)
	c.assertOutcome(createCT+"&rootfs=shared:8", "500 storage 'shared' is not online")
	c.RevokePrivileges(proxmoxsim.TokenID, "/storage/local")
	c.assertOutcome(createCT, "403", "/storage/local,", "Datastore.Audit")
	assertEqual(t, "guests created", c.Counts().GuestsCreated, 0)
}

func TestConfig_ValidatesIPConfigAndSSHKeys(t *testing.T) {
	t.Parallel()
	// An RSA key is its type, its exponent and its modulus, each after its length.
	newRSAKey := func(modulusBytes byte) string {
		blob := append([]byte("\x00\x00\x00\x07ssh-rsa\x00\x00\x00\x03\x01\x00\x01\x00\x00\x00"), modulusBytes+1, 0)
		blob = append(blob, bytes.Repeat([]byte{0xff}, int(modulusBytes))...)
		return url.QueryEscape(fmt.Sprint("ssh-rsa%20", url.QueryEscape(base64.StdEncoding.EncodeToString(blob))))
	}
	c := startSimulator(t, proxmoxsim.Options{})
	c.assertOutcome(cloneVM, "task OK")
	c.assertOutcome("PUT "+vmPath+"/config ipconfig0=ip=10.0.0.5/7", "400 Parameter verification failed.")
	c.assertOutcome("PUT "+vmPath+"/config ipconfig0=ip=10.0.0.5/8", "200 OK")
	c.assertOutcome("PUT "+vmPath+"/config sshkeys="+newRSAKey(768/8), "500 SSH public key validation error")
	c.assertOutcome("PUT "+vmPath+"/config sshkeys="+newRSAKey(1024/8), "200 OK")
}
