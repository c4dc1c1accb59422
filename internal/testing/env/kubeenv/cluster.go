// Package kubeenv runs a real Kubernetes control plane with the real Agent Sandbox controller, on
// 127.0.0.1. Except in the mode RealKubelet, no container runs: a fake kubelet reports the state of pods, and
// runs the commands of pods/exec on this machine.
package kubeenv

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
)

// A Mode selects the components of a cluster that run.
type Mode int

const (
	// Complete has the CRDs, the garbage collector, the sandbox controller and the kubelet.
	Complete Mode = iota
	// NoControllers stores claims, but nothing acts on them or finishes a foreground deletion.
	NoControllers
	// NoCRDs runs only the API server.
	NoCRDs
	// RealKubelet is Complete with a kubelet and containerd instead of the fake kubelet. It requires root.
	RealKubelet
)

const (
	// realNodeName is also the address at which the API server reaches the kubelet.
	realNodeName = "localhost"
	realImage    = "localhost/busybox:test"
)

// A Cluster is a running control plane.
type Cluster struct {
	// Server is https://127.0.0.1:PORT, and CAPEM the authority of its certificate.
	Server, CAPEM string
	// Admin has every permission and no rate limit.
	Admin dynamic.Interface

	mode    Mode
	dir     string
	daemons []*env.Daemon
	kubelet *kubelet
	exec    *execServer
	// cleanups run once the daemons have stopped.
	cleanups []func() error
}

// New starts a cluster for one test.
func New(tb testing.TB, mode Mode) *Cluster {
	tb.Helper()
	cluster, err := Start(mode)
	return env.BindToTest(tb, cluster, err)
}

// Start starts a cluster.
func Start(mode Mode) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "cbx-kube-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{mode: mode, dir: dir}
	// The garbage collector starts after the CRDs, or it would discover them only after 30 seconds.
	steps := map[Mode][]func() error{
		Complete:      {c.startAPIServer, c.installCRDs, c.startControllers, c.startFakeKubelet},
		RealKubelet:   {c.startAPIServer, c.installCRDs, c.startControllers, c.startRealNode},
		NoControllers: {c.startAPIServer, c.installCRDs},
		NoCRDs:        {c.startAPIServer},
	}
	for _, step := range steps[mode] {
		if err := step(); err != nil {
			return nil, errors.Join(err, c.Stop())
		}
	}
	return c, nil
}

// Stop terminates the cluster and removes its files.
func (c *Cluster) Stop() error {
	if c.kubelet != nil {
		c.kubelet.stop()
	}
	if c.exec != nil {
		c.exec.Close()
	}
	for _, daemon := range slices.Backward(c.daemons) {
		daemon.Stop()
	}
	var err error
	for _, cleanUp := range c.cleanups {
		err = errors.Join(err, cleanUp())
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

// Logs returns the end of every component's log.
func (c *Cluster) Logs() string {
	var logs strings.Builder
	for _, daemon := range c.daemons {
		logs.WriteString(daemon.Logs())
	}
	return logs.String()
}

// startComponent starts a component in the cluster's directory and waits until it is ready.
func (c *Cluster) startComponent(command string, checkReady func(context.Context) error, args ...string) error {
	path, err := env.FindTool(command)
	if err != nil {
		return err
	}
	daemon, err := env.StartDaemon(command, c.dir, exec.CommandContext(context.Background(), path, args...), syscall.SIGKILL)
	if err != nil {
		return err
	}
	c.daemons = append(c.daemons, daemon)
	return daemon.WaitUntil(checkReady)
}

func (c *Cluster) startAPIServer() error {
	clientPort, clientErr := env.FindFreePort()
	peerPort, peerErr := env.FindFreePort()
	securePort, secureErr := env.FindFreePort()
	if err := errors.Join(clientErr, peerErr, secureErr, c.writeCredentials()); err != nil {
		return err
	}
	clientURL, peerURL := "http://127.0.0.1:"+clientPort, "http://127.0.0.1:"+peerPort
	c.Server = "https://127.0.0.1:" + securePort
	err := c.startComponent("etcd", c.newHealthCheck(clientURL+"/health"), "--data-dir=etcd",
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	if err != nil {
		return err
	}
	err = c.startComponent("kube-apiserver", c.newHealthCheck(c.Server+"/readyz"),
		"--etcd-servers="+clientURL, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+securePort,
		"--endpoint-reconciler-type=none", "--tls-cert-file="+certificateFile, "--tls-private-key-file="+keyFile,
		"--service-cluster-ip-range=10.0.0.0/24",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--service-account-issuer="+c.Server, "--token-auth-file="+tokenFile, "--authorization-mode=RBAC",
		"--kubelet-client-certificate="+certificateFile, "--kubelet-client-key="+keyFile,
		"--disable-admission-plugins=ServiceAccount", "--enable-priority-and-fairness=false")
	if err != nil {
		return err
	}
	c.Admin, err = dynamic.NewForConfig(c.newRESTConfig(adminToken))
	return err
}

func (c *Cluster) installCRDs() error {
	controller, err := env.FindTool("agent-sandbox-controller")
	if err != nil {
		return err
	}
	if controller, err = filepath.EvalSymlinks(controller); err != nil {
		return err
	}
	crds := filepath.Join(filepath.Dir(controller), "crds")
	files, err := os.ReadDir(crds)
	if err != nil {
		return errors.Join(env.ErrUnavailable, err, errors.New("run `scripts/tools.sh agent-sandbox` for the CRDs"))
	}
	for _, file := range files {
		manifest, err := os.ReadFile(filepath.Join(crds, file.Name()))
		if err != nil {
			return err
		}
		if err := createObject(c.Admin.Resource(definitions), string(manifest)); err != nil {
			return err
		}
	}
	return env.WaitUntil(func(ctx context.Context) error {
		// The controllers find the kinds through discovery, which lists only established CRDs.
		return c.checkDiscovery(ctx, Claims, WarmPools, Templates, Sandboxes)
	})
}

func (c *Cluster) startFakeKubelet() error {
	c.kubelet = startKubelet(c.Admin)
	return c.startExecServer()
}

func (c *Cluster) startControllers() error {
	kubeconfig := filepath.Join(c.dir, "admin.kubeconfig")
	healthPort, err := env.FindFreePort()
	if err := errors.Join(err, c.writeKubeconfig(kubeconfig, adminToken, metav1.NamespaceDefault)); err != nil {
		return err
	}
	// The garbage collector has no endpoint here, so it is ready once it deletes an object whose owner is absent.
	configMaps := c.Admin.Resource(configMaps).Namespace(metav1.NamespaceDefault)
	err = createObject(configMaps, `{apiVersion: v1, kind: ConfigMap, metadata: {name: orphan,
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: deleted, uid: deleted}]}}`)
	if err != nil {
		return err
	}
	err = c.startComponent("kube-controller-manager", newAbsenceCheck(configMaps, "orphan"), "--kubeconfig="+kubeconfig,
		"--controllers=garbage-collector-controller,namespace-controller", "--kube-api-qps=1000", "--kube-api-burst=1000",
		"--leader-elect=false", "--secure-port=0", "--bind-address=127.0.0.1")
	if err != nil {
		return err
	}
	return c.startComponent("agent-sandbox-controller", c.newHealthCheck("http://127.0.0.1:"+healthPort+"/readyz"), "--kubeconfig="+kubeconfig,
		"--extensions", "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=127.0.0.1:"+healthPort)
}
