//go:build bench && linux

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/e2e"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
)

// Every variant runs this image and command, on the default bridge.
const containerSettings = `image = "` + dockerenv.Image + `"
  command = ["sleep", "86400"]`

func TestDocker_LifecycleTime(t *testing.T) {
	containerCount := getSize(t, "BENCH_CONTAINERS", 50)
	setUpTofu(t)
	peerName, peerConfig := installPeer(t)
	e := newDockerEngine(t)

	fixed := &variant{name: "crabbox_fixed_lease", run: func(t *testing.T) sample {
		stack, _ := newLeases(t, e.env, containerCount, "docker = {\n"+containerSettings+"\n}")
		return measureLifecycle(t, stack, containerCount, func(_ metric, expected int) { e.assertRunningContainers(t, expected) })
	}}
	named := &variant{name: "crabbox_lease", run: func(t *testing.T) sample {
		stack := e2e.NewFixture(t, "tofu", e.env).WithPluginTLS()
		stack.Configure(fmt.Sprintf(`resource "crabbox_lease" "many" {
  count = %d
  name = "bench/${count.index}"
  docker = {
  %s
  }
}`, containerCount, containerSettings))
		return measureLifecycle(t, stack, containerCount, func(_ metric, expected int) { e.assertRunningContainers(t, expected) })
	}}
	peer := &variant{name: peerName, run: func(t *testing.T) sample {
		stack := e2e.NewFixture(t, "tofu", e.env).WithPluginTLS()
		stack.Env["TF_CLI_CONFIG_FILE"] = peerConfig
		stack.Must(stack.Write("versions.tf", strings.NewReplacer("terraform.local/crabbox/crabbox", peerSource, "crabbox", "docker").Replace(e2e.Header)))
		stack.Configure(fmt.Sprintf(`resource "docker_container" "many" {
  count = %d
  name = "peer-${count.index}"
  %s
  network_mode = "bridge"
  lifecycle { ignore_changes = [image] }
}`, containerCount, containerSettings))
		return measureLifecycle(t, stack, containerCount, func(_ metric, expected int) { e.assertRunningContainers(t, expected) })
	}}
	direct := &variant{name: fmt.Sprintf("direct API create and start, parallelism %d", parallelism), run: func(t *testing.T) sample {
		elapsed := measureMilliseconds(func() {
			env.Must(t, runParallelJobs(containerCount, func(i int) error { return e.startContainer(t, i) }))
		})
		e.assertRunningContainers(t, containerCount)
		env.Must(t, runParallelJobs(containerCount, func(i int) error { return e.removeContainer(t, i) }))
		e.assertRunningContainers(t, 0)
		return sample{apply: elapsed}
	}}
	noOp := &variant{name: "terraform_data (OpenTofu only)", run: func(t *testing.T) sample {
		stack := e2e.NewFixture(t, "tofu", nil).WithPluginTLS()
		stack.Must(stack.Write("versions.tf", ""))
		stack.Configure(fmt.Sprintf("resource \"terraform_data\" \"many\" {\n  count = %d\n  input = {\n%s\n}\n}", containerCount, containerSettings))
		return measureLifecycle(t, stack, containerCount, func(metric, int) { e.assertRunningContainers(t, 0) })
	}}
	measureVariants(t, defaultRounds, fixed, named, peer, direct, noOp)

	for _, measured := range []*variant{fixed, named} {
		addComparisonRow := func(command metric, baseline *variant, threshold target) {
			results.addComparison(fmt.Sprintf("%d containers, %s: %s", containerCount, measured.name, command), command, inMilliseconds, measured, baseline, threshold)
		}
		addComparisonRow(applyCPU, peer, newRatioTarget(0.75))
		addComparisonRow(apply, peer, target{})
		addComparisonRow(plan, peer, newRatioTarget(0.5))
		addComparisonRow(destroy, peer, newRatioTarget(0.85))
		addComparisonRow(apply, direct, target{})
		for _, command := range commands {
			addComparisonRow(command, noOp, target{})
		}
	}
}

const peerSource = "kreuzwerker/docker"

// installPeer installs the other provider through dev_overrides, like the measured one, so that
// OpenTofu hashes neither. It returns the provider's name and its TF_CLI_CONFIG_FILE.
func installPeer(t *testing.T) (name, config string) {
	t.Helper()
	binary, err := filepath.EvalSymlinks(env.RequireTool(t, "terraform-provider-docker"))
	env.Must(t, err)
	config = filepath.Join(t.TempDir(), "overrides.tfrc")
	overrides := fmt.Appendf(nil, "provider_installation {\n  dev_overrides { %q = %q }\n}\n", peerSource, filepath.Dir(binary))
	env.Must(t, os.WriteFile(config, overrides, 0o600))
	_, version, _ := strings.Cut(filepath.Base(binary), "_v")
	name = strings.TrimSpace(peerSource + " " + version)
	results.recordTool(name)
	return name, config
}

// A dockerEngine contains only the containers of the variant that is running.
type dockerEngine struct {
	api *client.Client
	env map[string]string
}

func newDockerEngine(t *testing.T) dockerEngine {
	t.Helper()
	host := dockerenv.New(t).Host()
	api, err := client.New(client.WithHost(host))
	env.Must(t, err)
	t.Cleanup(func() { env.Must(t, api.Close()) })
	version, err := api.ServerVersion(t.Context(), client.ServerVersionOptions{})
	env.Must(t, err)
	results.recordTool("Docker Engine " + version.Version + " with its data in memory")
	return dockerEngine{api: api, env: map[string]string{"DOCKER_HOST": host}}
}

func formatDirectName(i int) string { return fmt.Sprint("direct-", i) }

func (e dockerEngine) startContainer(t *testing.T, i int) error {
	created, err := e.api.ContainerCreate(t.Context(), client.ContainerCreateOptions{
		Name:       formatDirectName(i),
		Config:     &container.Config{Image: dockerenv.Image, Cmd: []string{"sleep", "86400"}},
		HostConfig: &container.HostConfig{NetworkMode: "bridge"},
	})
	if err == nil {
		_, err = e.api.ContainerStart(t.Context(), created.ID, client.ContainerStartOptions{})
	}
	return err
}

func (e dockerEngine) removeContainer(t *testing.T, i int) error {
	_, err := e.api.ContainerRemove(t.Context(), formatDirectName(i), client.ContainerRemoveOptions{Force: true})
	return err
}

// assertRunningContainers requires exactly expectedCount containers, all running and identically configured.
func (e dockerEngine) assertRunningContainers(t *testing.T, expectedCount int) {
	t.Helper()
	list, err := e.api.ContainerList(t.Context(), client.ContainerListOptions{All: true})
	env.Must(t, err)
	if len(list.Items) != expectedCount {
		t.Fatalf("the engine has %d containers, expected %d", len(list.Items), expectedCount)
	}
	for _, c := range list.Items {
		if c.State != container.StateRunning || c.Command != "sleep 86400" || c.NetworkSettings.Networks["bridge"] == nil {
			t.Fatalf("the engine has %+v, expected it running sleep on the bridge", c)
		}
	}
}

// runParallelJobs runs jobCount jobs, with OpenTofu's default parallelism.
func runParallelJobs(jobCount int, runJob func(i int) error) error {
	var running sync.WaitGroup
	errs, slots := make([]error, jobCount), make(chan struct{}, parallelism)
	for i := range jobCount {
		slots <- struct{}{}
		running.Go(func() {
			errs[i] = runJob(i)
			<-slots
		})
	}
	running.Wait()
	return errors.Join(errs...)
}
