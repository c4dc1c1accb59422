package docker

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// This file parses the attributes that are simple options of `docker run`.

const (
	maxLabels  = 1024
	maxAliases = 256
)

var (
	// hostnamePattern enforces the kernel's limit of 64 bytes.
	hostnamePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9_.-]{0,62}[a-z0-9])?$`)
	restartPattern  = regexp.MustCompile(`^(?:no|always|unless-stopped|on-failure(?::([0-9]{1,9}))?)$`)
)

func (s *Spec) checkLabels() error {
	if len(s.Labels) > maxLabels {
		return lease.NewAttributeError("labels", "has %d entries; the limit is %d", len(s.Labels), maxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		switch {
		case strings.TrimSpace(key) == "":
			return lease.NewAttributeError("labels", "has an empty key")
		case lease.IsReservedLabel(strings.TrimSpace(key)):
			return lease.NewAttributeError("labels", "has the key %.80q, which is reserved for the ownership marker", key)
		}
	}
	return nil
}

func (s *Spec) normalizeHostname() error {
	s.Hostname = strings.ToLower(strings.TrimSpace(s.Hostname))
	if s.Hostname != "" && !hostnamePattern.MatchString(s.Hostname) {
		return lease.NewAttributeError("hostname", "must be up to 64 letters, digits and inner . _ -")
	}
	return nil
}

// normalizeAliases must run after normalizeNetwork.
func (s *Spec) normalizeAliases() error {
	s.NetworkAliases = backend.NormalizeSet(s.NetworkAliases)
	builtIn := s.Network == "" || s.Network == network.NetworkHost || s.Network == network.NetworkNone
	switch {
	case len(s.NetworkAliases) > maxAliases:
		return lease.NewAttributeError("network_aliases", "has %d entries; the limit is %d", len(s.NetworkAliases), maxAliases)
	case len(s.NetworkAliases) > 0 && builtIn:
		return lease.NewAttributeError("network_aliases", "needs a network that you have created: bridge, host and none resolve no names")
	}
	for _, alias := range s.NetworkAliases {
		if !objectNamePattern.MatchString(alias) {
			return lease.NewAttributeError("network_aliases", "has %.80q: use letters, digits and _ . -", alias)
		}
	}
	return nil
}

// buildNetworkingConfig returns the aliases in the format of a create request.
func (s Spec) buildNetworkingConfig() *network.NetworkingConfig {
	if len(s.NetworkAliases) == 0 {
		return nil
	}
	return &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{s.Network: {Aliases: s.NetworkAliases}}}
}

func (s *Spec) normalizeRestart() error {
	s.Restart = normalizeKeyword(s.Restart, string(container.RestartPolicyDisabled))
	if s.Restart != "" && !restartPattern.MatchString(s.Restart) {
		return lease.NewAttributeError("restart", `must be no, always, unless-stopped, on-failure, or on-failure with a limit, as in "on-failure:3"`)
	}
	policy := s.restartPolicy()
	s.Restart = string(policy.Name)
	if policy.MaximumRetryCount > 0 {
		s.Restart += ":" + strconv.Itoa(policy.MaximumRetryCount)
	}
	return nil
}

func (s Spec) restartPolicy() container.RestartPolicy {
	name, limit, _ := strings.Cut(s.Restart, ":")
	retryCount, _ := strconv.Atoi(limit) // an empty limit yields 0, which means unlimited
	return container.RestartPolicy{Name: container.RestartPolicyMode(name), MaximumRetryCount: retryCount}
}
