package kubeenv

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

// joinCgroupsScript is the first process of the node's namespaces. A cgroup namespace is rooted at the
// cgroup of its creator, so only the cgroups of this node are visible to the kubelet.
const joinCgroupsScript = `while read -r cgroup; do echo 0 >"$cgroup/cgroup.procs"; done <cgroups
exec unshare --cgroup sh -e node.sh "$@"`

// nodeScript runs containerd and the kubelet. When it is killed, all their processes and mounts are removed.
const nodeScript = `
busybox=$1 kubelet=$2 runtime=$3 name=$4
mount() { "$busybox" mount "$@"; }
mount --make-rprivate /
mount -t proc proc /proc
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
	"$busybox" umount /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mkdir /sys/fs/cgroup/init
	echo 0 >/sys/fs/cgroup/init/cgroup.procs
else
	"$busybox" umount -l /sys/fs/cgroup
	mount -t tmpfs tmpfs /sys/fs/cgroup
	for controllers in $(cut -d : -f 2 /proc/self/cgroup); do
		mkdir "/sys/fs/cgroup/${controllers#name=}"
		mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}"
	done
fi

# Only the network sysctls belong to a namespace. Regular files are mounted over those that the kubelet must write.
for group in fs kernel vm; do
	mount --bind /proc/sys/$group /proc/sys/$group
	mount -o remount,bind,ro /proc/sys/$group
done
mkdir sysctl
for sysctl in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
	[ -e /proc/sys/$sysctl ] || continue
	cat /proc/sys/$sysctl >sysctl/${sysctl##*/}
	mount --bind sysctl/${sysctl##*/} /proc/sys/$sysctl
done
for directory in /run /var/lib /var/log; do mount -t tmpfs tmpfs $directory; done
mount --make-rshared /
"$busybox" ip link set lo up
"$busybox" ip address add 198.51.100.1/32 dev lo

export PATH="$runtime/usr/sbin:$runtime/usr/bin:$PATH:/usr/sbin:/sbin"
export LD_LIBRARY_PATH="$runtime/usr/lib/$(uname -m)-linux-gnu:$runtime/lib/$(uname -m)-linux-gnu"
containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
ctr --namespace k8s.io images import image.tar
"$kubelet" --config kubelet.yaml --kubeconfig admin.kubeconfig --hostname-override "$name" --node-ip 198.51.100.1
`

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[debug]
level = "warn"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %q
conf_dir = %q
`

const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": true,
	"ipam": {"type": "host-local", "subnet": "203.0.113.0/24"}}]}`

// An imported image cannot be pulled again, so it must never be garbage-collected.
const kubeletConfig = `# A file that starts with a brace would be read as JSON.
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, address: 127.0.0.1, port: %s,
  authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: %q}}, authorization: {mode: AlwaysAllow},
  containerRuntimeEndpoint: "unix:///run/containerd/containerd.sock", cgroupDriver: cgroupfs, failCgroupV1: false, failSwapOn: false,
  enforceNodeAllocatable: [], makeIPTablesUtilChains: false, resolvConf: "", oomScoreAdj: 0, volumePluginDir: /var/lib/volume-plugins,
  imageGCHighThresholdPercent: 100, evictionHard: {memory.available: "0%%"}}`

// startRealNode runs a kubelet in new network, mount, PID, IPC, UTS and cgroup namespaces. The
// test process relays between it and the API server.
func (c *Cluster) startRealNode() error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("a kubelet is %w to an unprivileged user: run as root", env.ErrUnavailable)
	}
	busybox, busyboxErr := env.FindTool("busybox-static")
	kubelet, kubeletErr := env.FindTool("kubelet")
	ctr, ctrErr := env.FindTool("ctr")
	port, portErr := env.FindFreePort()
	if err := errors.Join(busyboxErr, kubeletErr, ctrErr, portErr); err != nil {
		return err
	}
	ctr, ctrErr = filepath.EvalSymlinks(ctr)
	image, imageErr := buildImageArchive()
	cgroups, cgroupErr := c.createCgroups()
	if err := errors.Join(ctrErr, imageErr, cgroupErr, os.Mkdir(filepath.Join(c.dir, "cni"), 0o700)); err != nil {
		return err
	}
	runtimeDir := filepath.Dir(ctr)
	for name, content := range map[string]string{
		"cgroups": strings.Join(cgroups, "\n") + "\n", "node.sh": nodeScript, "image.tar": string(image), "cni/pods.conflist": cniConfig,
		"containerd.toml": fmt.Sprintf(containerdConfig, realImage, filepath.Join(runtimeDir, "usr/lib/cni"), filepath.Join(c.dir, "cni")),
		"kubelet.yaml":    fmt.Sprintf(kubeletConfig, port, filepath.Join(c.dir, certificateFile)),
	} {
		if err := os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}

	cmd := exec.CommandContext(context.Background(), "sh", "-ec", joinCgroupsScript, "sh", busybox, kubelet, runtimeDir, realNodeName)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
	}
	node, err := env.StartDaemon("node", c.dir, cmd, syscall.SIGKILL)
	if err != nil {
		return err
	}
	c.daemons = append(c.daemons, node)
	runInNode := func(run func() error) error { return env.RunInNetworkOf(node.PID(), run) }
	runOnHost := func(run func() error) error { return run() }
	err = node.WaitUntil(func(context.Context) error {
		return c.startRelay(strings.TrimPrefix(c.Server, "https://"), runInNode, runOnHost)
	})
	if err := errors.Join(err, c.startRelay("127.0.0.1:"+port, runOnHost, runInNode)); err != nil {
		return err
	}
	return node.WaitUntil(c.checkNodeReady)
}

// startRelay serves an address in one network from the same address in another, until the cluster stops.
func (c *Cluster) startRelay(address string, runInListenNetwork, runInDialNetwork func(func() error) error) error {
	ctx := context.Background()
	return runInListenNetwork(func() error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return err
		}
		c.cleanups = append(c.cleanups, listener.Close)
		go env.RelayConnections(listener, func() (conn net.Conn, err error) {
			err = runInDialNetwork(func() (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
				return err
			})
			return conn, err
		})
		return nil
	})
}

func (c *Cluster) checkNodeReady(ctx context.Context) error {
	node, err := c.Admin.Resource(core.WithResource("nodes")).Get(ctx, realNodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	conditions, _, _ := unstructured.NestedSlice(node.Object, "status", "conditions")
	for _, condition := range conditions {
		if fields, _ := condition.(map[string]any); fields["type"] == "Ready" && fields["status"] == "True" {
			return nil
		}
	}
	return fmt.Errorf("the node is not ready: %v", conditions)
}

// createCgroups creates one cgroup in each hierarchy. In version 1 they are children of this process's
// cgroup, whose limits then apply. Version 2 delegates no controllers to the children of a cgroup that has processes.
func (c *Cluster) createCgroups() (cgroups []string, _ error) {
	const root = "/sys/fs/cgroup"
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var parents []string
	for line := range strings.Lines(string(membership)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			parents = append(parents, filepath.Join(root, strings.TrimPrefix(fields[1], "name="), fields[2]))
		}
	}
	if len(parents) == 0 {
		parents = []string{root}
	}
	for _, parent := range parents {
		cgroup := filepath.Join(parent, filepath.Base(c.dir))
		if err := os.Mkdir(cgroup, 0o755); err != nil {
			return nil, fmt.Errorf("a kubelet is %w without a cgroup: %w", env.ErrUnavailable, err)
		}
		cgroups = append(cgroups, cgroup)
		c.cleanups = append(c.cleanups, func() error { return env.WaitUntil(func(context.Context) error { return removeCgroup(cgroup) }) })
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(parent, name)); err == nil {
				if err := os.WriteFile(filepath.Join(cgroup, name), value, 0o600); err != nil {
					return nil, err
				}
			}
		}
	}
	return cgroups, nil
}

func removeCgroup(cgroup string) error {
	var directories []string
	err := filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			directories = append(directories, path)
		}
		return err
	})
	for _, directory := range slices.Backward(directories) {
		err = errors.Join(err, os.Remove(directory))
	}
	return err
}

// buildImageArchive returns realImage in the format of `docker save`. It sleeps, so it is the pause image too.
func buildImageArchive() ([]byte, error) {
	layer, err := dockerenv.BuildRootFS()
	if err != nil {
		return nil, err
	}
	var image bytes.Buffer
	archive := tar.NewWriter(&image)
	for name, content := range map[string][]byte{
		"layer.tar":     layer,
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, realImage),
		"config.json": fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Cmd": ["/bin/sleep", "2147483647"], "Env": ["PATH=/bin"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer)),
	} {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(content); err != nil {
			return nil, err
		}
	}
	err = archive.Close()
	return image.Bytes(), err
}
