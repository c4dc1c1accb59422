package proxmoxsim_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func TestServer_MatchesProxmoxProtocol(t *testing.T) {
	t.Parallel()
	const missingConfigMessage = "Configuration file 'nodes/pve1/qemu-server/200.conf' does not exist"
	runScenarios(t, map[string]scenario{
		"PVE 9 repeats the reason phrase in the body": {run: func(c *client) {
			c.assertOutcome("GET "+vmPath+"/config", "500 "+missingConfigMessage+` {"data":null,"message":"`+missingConfigMessage+`\n"}`)
		}},
		"PVE 8 has the reason phrase alone, and VM.Monitor": {proxmoxsim.Options{Dialect: proxmoxsim.PVE8}, func(c *client) {
			c.assertOutcome("GET "+vmPath+"/config", "500 "+missingConfigMessage+` {"data":null}`)
			c.assertOutcome("GET /access/permissions?path=/vms", `"VM.Monitor":1`, "!GuestAgent")
			upid := getData[string](c, cloneVM)
			c.WaitUntilIdle()
			c.assertOutcome("GET "+formatTaskPath(upid)+"/log", "TASK OK", "!with ID 200")
		}},
		"checks run in order": {run: func(c *client) {
			const invalidRequest = "POST /nodes/pve2/qemu/300/clone newid=200&full=true"
			c.SetNodeOnline(proxmoxsim.Node2, false)
			c.header = http.Header{}
			c.assertOutcome("GET /nothing", "401 No ticket", "!data")
			c.useToken(proxmoxsim.TokenID, "wrong")
			c.assertOutcome(invalidRequest, "401 Authentication failed!")
			c.useToken(proxmoxsim.TokenID, proxmoxsim.TokenSecret)
			c.assertOutcome("GET /nothing", "501 Method 'GET /nothing' not implemented")
			c.assertOutcome(invalidRequest, "403 Permission check failed (/vms/300, VM.Clone)")
			c.GrantPrivileges(proxmoxsim.TokenID, "/vms", "VM.Clone")
			c.assertOutcome(invalidRequest, "595 No route to host", "!data")
			c.SetNodeOnline(proxmoxsim.Node2, true)
			c.assertOutcome(invalidRequest, "400 Parameter verification failed.", `"full":"type check ('boolean') failed - got 'true'"`)
			c.assertOutcome(`POST /nodes/pve2/qemu/300/clone {"newid":200,"full":true}`, "500 unable to find configuration file for VM 300 on node 'pve2'")
			c.assertOutcome("GET /nodes/pve3/qemu", "500 hostname lookup 'pve3' failed")
		}},
		"invalid requests are rejected and recorded": {run: func(c *client) {
			c.assertOutcome(cloneVM+"&name=cbx_1", "value does not look like a valid DNS name")
			c.assertOutcome(cloneVM+";tags=a", `"tags":"property is not defined in schema`)
			c.assertOutcome("POST /nodes/pve1/qemu/9000/clone", `"newid":"property is missing and it is not optional"`)
			c.assertOutcome("PUT "+vmPath+"/config tags=a:b", "invalid characters in tag")
			c.assertOutcome("PUT "+vmPath+"/config sshkeys=a%2Bb", "invalid urlencoded string: a+b")
			c.assertOutcome("DELETE "+vmPath+" purge=1", "501 Unexpected content for method 'DELETE'")
			assertEqual(c.t, "violations", len(c.Violations()), 6)
		}},
		"a ticket needs its CSRF token to write": {run: func(c *client) {
			c.assertOutcome("POST /access/ticket username=root@pam&password=wrong", "401")
			c.loginAsRoot()
			c.assertOutcome(cloneVM, "task OK")
			c.header.Del("CSRFPreventionToken")
			c.assertOutcome("DELETE "+vmPath, "401")
			c.assertOutcome("GET "+vmPath+"/config", "200")
			c.ExpireTickets()
			c.assertOutcome("GET /version", "401")
		}},
		"the root CA signs the listener and identifies the cluster": {proxmoxsim.Options{TLS: true}, func(c *client) {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(c.CAPEM())
			c.http.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
			originalFingerprint := c.Fingerprint()
			c.assertOutcome("GET /nodes/pve1/certificates/info", `"filename":"pve-root-ca.pem","fingerprint":"`+originalFingerprint)
			c.ReplaceRootCA()
			c.assertOutcome("GET /nodes/pve2/certificates/info", "200", "!"+originalFingerprint)
			c.assertOutcome("GET "+vmPath+"/config", "500 "+missingConfigMessage)
		}},
	})
}

func TestSchema_FileMustExist(t *testing.T) {
	t.Setenv("CRABBOX_TEST_SCHEMAS", t.TempDir())
	if _, err := proxmoxsim.New(proxmoxsim.Options{}); err == nil || !strings.Contains(err.Error(), "proxmox-api-schema.json") {
		t.Errorf("New: %v, expected an error that contains the file name", err)
	}
}

func TestSchema_FileIsApplied(t *testing.T) {
	dir := t.TempDir()
	const schema = `{"endpoints": {"GET /cluster/nextid": {"parameters": {"properties": {"vmid": {"type": "integer", "maximum": "500"}}}}}}`
	if err := os.WriteFile(filepath.Join(dir, "proxmox-api-schema.json"), []byte(schema), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("CRABBOX_TEST_SCHEMAS", dir)
	c := startSimulator(t, proxmoxsim.Options{})
	c.assertOutcome("GET /cluster/nextid?vmid=500", "200")
	c.InjectFault(proxmoxsim.Fault{Effect: proxmoxsim.RejectRequest(proxmoxsim.StatusUnreachable, "")})
	c.assertOutcome("GET /cluster/nextid?vmid=501", "595")
	c.assertOutcome("GET /version", "501")
	assertEqual(t, "violations", strings.Join(c.Violations(), "\n"),
		"GET /cluster/nextid: vmid: value must have a maximum value of 500\nGET /version: Method 'GET /version' is not in the API schema")
}

func TestSchema_ValidatesRequests(t *testing.T) {
	t.Parallel()
	if os.Getenv("CRABBOX_TEST_SCHEMAS") == "" {
		t.Skip("set CRABBOX_TEST_SCHEMAS to a directory that contains proxmox-api-schema.json")
	}
	c := startSimulator(t, proxmoxsim.Options{Dialect: proxmoxsim.PVE8})
	c.assertOutcome(cloneVM, "task OK")
	c.assertOutcome("PUT "+vmPath+"/config net0=virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=7&memory=current=1024&agent=1&ipconfig0=ip=dhcp", "200")
	for request, expected := range map[string]string{
		"PUT " + vmPath + "/config colour=red":           "property is not defined in schema",
		"PUT " + vmPath + "/config allow-ksm=1":          "property is not defined in schema",
		"PUT " + vmPath + "/config net0=virtio,tag=4095": "tag: value must have a maximum value of 4094",
		"PUT " + vmPath + "/config net0=bridge=vmbr0":    "model: property is missing",
		"PUT " + vmPath + "/config memory=8":             "minimum value of 16",
		"PUT " + vmPath + "/config force=1":              "'delete' requires this property",
		"PUT " + vmPath + "/resize disk=scsi0&size=40GB": "value does not match the regex pattern",
		"GET /cluster/resources?type=qemu":               "does not have a value in the enumeration",
		createCT + "&net0=name=eth0,ip=10.0.0.5":         "ip: invalid format",
		createCT + "&features=nesting=1,nesting=0":       "duplicate key",
		createCT + "&net0=name=a,hwaddr=01:00:00:00:00:": "unicast MAC",
	} {
		c.assertOutcome(request, "400", expected)
	}
}
