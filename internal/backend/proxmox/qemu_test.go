package proxmox_test

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/diagnostic"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

const (
	guestMAC = "BC:24:11:00:00:0A"
	// bootTimeout allows for an emulated CPU on a busy machine.
	bootTimeout = 30 * time.Minute
	// reportScript writes the guest's configuration to a file.
	reportScript = `exec >/run/report 2>&1
echo "fqdn=$(hostname -f)"
echo "keys=$(cat ~dev/.ssh/authorized_keys)"
echo "sudo=$(sudo -u dev sudo -n id -un)"
perl -e '$hash = (getpwnam "dev")[1]; print "password=", crypt("` + testSecret + `", $hash) eq $hash, "\n"'
ip address; ip route; cat /etc/netplan/*; ls /dev/sr0; id ops; id proxmox || echo proxmox=absent
`
)

// The simulator receives the upload, and a real guest boots from it. Its result is then returned to the provider.
func TestSeed_BootsDebianUnderQEMU(t *testing.T) {
	env.RequireFullMatrix(t)
	bootCommand := env.RequireTool(t, "debian-guest")
	bootAndAcquire := func(f *fixture, spec attrs) (report string, _ error) {
		for name, value := range (attrs{
			"hostname": "web.example.test", "user": "dev", "ssh_public_keys": []string{publicKey}, "password_wo": testSecret, "mac_address": guestMAC,
			"ip_address": "192.0.2.10/24", "gateway": "192.0.2.1", "ipv6_address": "2001:db8::10/64", "dns_servers": []string{"192.0.2.54"},
		}) {
			spec[name] = value
		}
		f.sim.SetGuestFile(proxmoxsim.AllGuests, proxmoxsim.CloudInitResult, "")
		f.assertError(f.tryAcquireWithRetryLimit(spec), diagnostic.CodeNotReady)
		agent := bootGuest(f, bootCommand)
		f.sim.SetGuestFile(proxmoxsim.AllGuests, proxmoxsim.CloudInitResult, agent.waitForFile(proxmoxsim.CloudInitResult))
		report = agent.waitForFile("/run/report")
		assertContains(f, report, "fqdn=web.example.test", "keys="+publicKey, "sudo=root", "password=1", "inet 192.0.2.10/24", "inet6 2001:db8::10/64",
			"default via 192.0.2.1", "192.0.2.54", "\n/dev/sr0", "proxmox=absent")
		return report, f.tryAcquire(spec)
	}
	runCases(t, vm, proxmoxsim.Options{}, map[string]func(*fixture){
		"cloud-config with its own users on an image": func(f *fixture) {
			script, err := json.Marshal(reportScript)
			env.Must(f, err)
			// The minimal guest has no resize2fs.
			report, err := bootAndAcquire(f, withImage(attrs{"user_data": "#cloud-config\nresize_rootfs: false\nusers: [{name: ops}]\nruncmd: [" + string(script) + "]\n"}))
			assertContains(f, report, "(ops)")
			env.Must(f, err)
		},
		"shell script that fails at its end": func(f *fixture) {
			_, err := bootAndAcquire(f, attrs{"user_data_wo": "#!/bin/sh\n" + reportScript + "exit 1\n"})
			f.assertError(err, diagnostic.CodeNotReady, "module scripts-user")
		},
	})
}

// writeProxmoxDrive writes an ISO like Proxmox's own cloud-init drive, with settings that the seed must override.
func writeProxmoxDrive(f *fixture) (path string) {
	path, workspace := filepath.Join(f.TempDir(), "cloudinit.iso"), f.TempDir()
	for name, content := range map[string]string{
		"meta-data": "instance-id: proxmox\n", "user-data": "#cloud-config\nhostname: proxmox\nuser: proxmox\n", "vendor-data": "\n",
		"network-config": "version: 1\nconfig: [{type: physical, name: eth0, subnets: [{type: dhcp4}]}]\n",
	} {
		env.Must(f, os.WriteFile(filepath.Join(workspace, name), []byte(content), 0o600))
	}
	storage, err := file.CreateFromPath(path, 4<<20)
	env.Must(f, err)
	filesystem, err := iso9660.Create(storage, 0, 0, 2048, workspace)
	env.Must(f, err)
	env.Must(f, filesystem.Finalize(iso9660.FinalizeOptions{RockRidge: true, VolumeIdentifier: "cidata"}))
	env.Must(f, storage.Close())
	return path
}

// A guestAgent is a connection to the qemu-guest-agent of a guest that has no route to the host.
type guestAgent struct {
	*fixture
	connection net.Conn
	responses  *json.Decoder
}

func bootGuest(f *fixture, bootCommand string) guestAgent {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	env.Must(f, err)
	defer func() { _ = listener.Close() }()
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	console := filepath.Join(f.TempDir(), "console")
	ctx, stop := context.WithCancel(context.Background())
	qemu := exec.CommandContext(ctx, bootCommand, "-serial", "file:"+console,
		"-drive", "if=ide,index=2,media=cdrom,file="+writeProxmoxDrive(f),
		"-drive", "if=none,id=seed,format=raw,readonly=on,file="+f.writeSeed(), "-device", "virtio-blk-pci,drive=seed",
		"-netdev", "hubport,id=net,hubid=0", "-device", "virtio-net-pci,romfile=,netdev=net,mac="+guestMAC,
		"-chardev", "socket,id=agent,host="+host+",port="+port,
		"-device", "virtio-serial", "-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0")
	var output strings.Builder
	qemu.Stderr = &output
	env.Must(f, qemu.Start())
	f.Cleanup(func() {
		stop()
		_ = qemu.Wait() // stop has killed the process
		if text, _ := os.ReadFile(console); f.Failed() {
			f.Logf("QEMU: %s\nconsole: %s", &output, text)
		}
	})
	env.Must(f, listener.SetDeadline(time.Now().Add(2*time.Minute)))
	connection, err := listener.Accept()
	env.Must(f, err)
	f.Cleanup(func() { _ = connection.Close() })
	env.Must(f, connection.SetDeadline(time.Now().Add(bootTimeout)))
	return guestAgent{f, connection, json.NewDecoder(connection)}
}

// executeCommand blocks until the agent has started. It returns the text of the agent's error, if any.
func (a guestAgent) executeCommand(command string, arguments attrs, result any) string {
	env.Must(a, json.NewEncoder(a.connection).Encode(attrs{"execute": command, "arguments": arguments}))
	response := struct {
		Return any
		Error  struct{ Desc string }
	}{Return: result}
	env.Must(a, a.responses.Decode(&response))
	return response.Error.Desc
}

func (a guestAgent) waitForFile(path string) string {
	var handle int
	for {
		message := a.executeCommand("guest-file-open", attrs{"path": path}, &handle)
		if message == "" {
			break
		}
		if path != proxmoxsim.CloudInitResult || !strings.Contains(message, "No such file") {
			a.Fatalf("opening %s: %s; cloud-init's log:\n%s", path, message, a.waitForFile("/var/log/cloud-init-output.log"))
		}
		time.Sleep(time.Second)
	}
	var chunk struct {
		Data []byte `json:"buf-b64"`
	}
	assertEqual(a, "error", a.executeCommand("guest-file-read", attrs{"handle": handle, "count": 1 << 20}, &chunk), "")
	return string(chunk.Data)
}
