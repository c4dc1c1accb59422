//go:build unix

package main

import (
	"context"
	"errors"
	"time"

	"github.com/moby/moby/client"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/env/dockerenv"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/faultproxy"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/testing/sim/proxmoxsim"
)

func startProxmox() (demoBackend, error) {
	sim, err := proxmoxsim.New(proxmoxsim.Options{CloneTime: 2 * time.Second, BootTime: 300 * time.Millisecond})
	if err != nil {
		return demoBackend{}, err
	}
	return demoBackend{
		description: "The backend is a SIMULATOR of Proxmox VE on " + sim.URL() + ". No real VM is created.",
		example:     "examples/proxmox-vm",
		createNoun:  "clone",
		env:         sim.Env(),
		onCreate: func(kill func()) {
			// The response is dropped, so the provider is killed before it has the task's ID.
			sim.InjectFault(proxmoxsim.Fault{Path: "/nodes/*/qemu/*/clone", After: func(proxmoxsim.Request) { kill() }, Effect: proxmoxsim.DropResponse()})
		},
		getCounts: func() (int, int, error) {
			for sim.Counts().GuestsCreated == 0 && sim.Counts().ClonesInProgress > 0 {
				time.Sleep(time.Millisecond)
			}
			return sim.Counts().ClonesRequested, len(sim.ListCreatedGuests()), nil
		},
		stop: func() error { sim.Close(); return nil },
	}, nil
}

func startDocker() (demoBackend, error) {
	engine, err := dockerenv.Start()
	if err != nil {
		return demoBackend{}, err
	}
	proxy, err := faultproxy.Start(faultproxy.Options{Upstream: faultproxy.Upstream{URL: engine.Host()}})
	if err != nil {
		return demoBackend{}, errors.Join(err, engine.Stop())
	}
	isCreate := faultproxy.MatchRoute("POST", "/containers/create")
	return demoBackend{
		description: "The backend is a real Docker engine, started for this demo in dedicated namespaces.",
		example:     "examples/docker",
		createNoun:  "create",
		env:         map[string]string{"DOCKER_HOST": "tcp://" + proxy.Addr(), "TF_VAR_image": dockerenv.Image},
		onCreate: func(kill func()) {
			proxy.AddRule(faultproxy.Rule{Match: isCreate, Fault: faultproxy.DropResponse, After: func(faultproxy.Request) { kill() }})
		},
		getCounts: func() (int, int, error) {
			direct, err := client.New(client.WithHost(engine.Host()))
			if err != nil {
				return 0, 0, err
			}
			list, err := direct.ContainerList(context.Background(), client.ContainerListOptions{All: true})
			return len(proxy.FilterRequests(isCreate)), len(list.Items), errors.Join(err, direct.Close())
		},
		stop: func() error { proxy.Close(); return engine.Stop() },
	}, nil
}
