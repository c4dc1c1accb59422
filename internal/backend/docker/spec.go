package docker

import (
	"encoding/json"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/network"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// The lower limits are the engine's own.
const (
	minCPUs     = 0.01
	maxCPUs     = 4096
	minMemoryMB = 6
	maxMemoryMB = 1 << 26
	// maxPIDs is the kernel's PID_MAX_LIMIT.
	maxPIDs = 1 << 22
)

// A Spec is the resource's "docker" object.
type Spec struct {
	// Image is a full reference, or an image ID.
	Image   string   `json:"image"`
	Command []string `json:"command,omitempty"`
	// Entrypoint is nil to inherit the image's, and empty to clear it.
	Entrypoint []string      `json:"entrypoint,omitzero"`
	Env        lease.Secrets `json:"env,omitempty"`
	User       string        `json:"user,omitempty"`
	WorkingDir string        `json:"working_dir,omitempty"`
	CPUs       float64       `json:"cpus,omitempty"`
	MemoryMB   int64         `json:"memory_mb,omitempty"`
	Network    string        `json:"network,omitempty"`
	Ports      []Port        `json:"ports,omitempty"`
	Mounts     []Mount       `json:"mounts,omitempty"`

	// Labels apply only to the container, and are not subject to the rules of [lease.Labels].
	Labels         map[string]string `json:"labels,omitempty"`
	Platform       Platform          `json:"platform,omitempty"`
	Healthcheck    Healthcheck       `json:"healthcheck,omitzero"`
	Hostname       string            `json:"hostname,omitempty"`
	NetworkAliases []string          `json:"network_aliases,omitempty"`
	// Restart is a policy as `docker run --restart` accepts it, or empty for none.
	Restart    string `json:"restart,omitempty"`
	Privileged bool   `json:"privileged,omitempty"`
	// CapAdd and CapDrop have no "CAP_" prefixes.
	CapAdd  []string `json:"cap_add,omitempty"`
	CapDrop []string `json:"cap_drop,omitempty"`

	Init       bool              `json:"init,omitempty"`
	ExtraHosts map[string]string `json:"extra_hosts,omitempty"`
	// StopTimeout is a duration in whole seconds, or empty for the engine's default.
	StopTimeout  string   `json:"stop_timeout,omitempty"`
	StopSignal   string   `json:"stop_signal,omitempty"`
	PIDsLimit    int64    `json:"pids_limit,omitempty"`
	ShmSizeMB    int64    `json:"shm_size_mb,omitempty"`
	ReadOnly     bool     `json:"read_only,omitempty"`
	SecurityOpts []string `json:"security_opts,omitempty"`
	Runtime      string   `json:"runtime,omitempty"`
	Devices      []string `json:"devices,omitempty"`
}

// Kind implements [lease.Spec].
func (Spec) Kind() lease.Kind { return kind }

// Location implements [lease.Spec]. An engine has one location.
func (Spec) Location() lease.Location { return "" }

// Secrets implements [lease.Spec].
func (s Spec) Secrets() lease.Secrets { return s.Env }

// objectNamePattern is the engine's rule for the name of a volume, and is also applied to networks.
var objectNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,254}$`)

func parseSpec(object json.RawMessage) (lease.Spec, error) {
	var s Spec
	if err := backend.Decode(object, &s); err != nil {
		return nil, err
	}
	for _, normalize := range []func() error{
		s.normalizeImage, s.normalizeProcess, s.checkLimits, s.normalizeNetwork, s.normalizePorts, s.normalizeMounts,
		s.checkLabels, s.normalizePlatform, s.normalizeHealthcheck, s.normalizeHostname, s.normalizeAliases,
		s.normalizeRestart, s.normalizeCapAdd, s.normalizeCapDrop, s.normalizeExtraHosts, s.normalizeStopTimeout,
		s.normalizeStopSignal, s.normalizeSecurityOpts, s.normalizeRuntime, s.normalizeDevices,
	} {
		if err := normalize(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Spec) normalizeImage() error {
	text := strings.TrimSpace(s.Image)
	if text == "" {
		return lease.NewAttributeError("image", "is required")
	}
	ref, err := reference.ParseAnyReference(text)
	if err != nil {
		return lease.NewAttributeError("image", `must be a reference such as "debian:13", or an image ID: %s`, backend.Quote(err.Error()))
	}
	if named, ok := ref.(reference.Named); ok {
		ref = reference.TagNameOnly(named)
	}
	s.Image = ref.String()
	return nil
}

func (s *Spec) normalizeProcess() error {
	// This is how the Docker CLI writes an empty entrypoint.
	if slices.Equal(s.Entrypoint, []string{""}) {
		s.Entrypoint = []string{}
	}
	s.User, s.WorkingDir = strings.TrimSpace(s.User), strings.TrimSpace(s.WorkingDir)
	switch {
	case slices.ContainsFunc(s.Command, hasNUL):
		return lease.NewAttributeError("command", "must not contain a NUL character")
	case slices.ContainsFunc(s.Entrypoint, hasNUL):
		return lease.NewAttributeError("entrypoint", "must not contain a NUL character")
	case strings.ContainsFunc(s.User, unicode.IsControl) || strings.Count(s.User, ":") > 1:
		return lease.NewAttributeError("user", `must be a user or "user:group", by name or number`)
	case s.WorkingDir == "":
		return nil
	}
	dir, ok := cleanPath(s.WorkingDir)
	if !ok {
		return lease.NewAttributeError("working_dir", "must be an absolute path")
	}
	s.WorkingDir = dir
	return nil
}

func hasNUL(argument string) bool { return strings.ContainsRune(argument, 0) }

func (s *Spec) checkLimits() error {
	switch {
	case s.CPUs != 0 && (s.CPUs < minCPUs || s.CPUs > maxCPUs):
		return lease.NewAttributeError("cpus", "must be from %v to %d", minCPUs, maxCPUs)
	case s.MemoryMB != 0 && (s.MemoryMB < minMemoryMB || s.MemoryMB > maxMemoryMB):
		return lease.NewAttributeError("memory_mb", "must be from %d to %d", minMemoryMB, maxMemoryMB)
	case s.ShmSizeMB < 0 || s.ShmSizeMB > maxMemoryMB:
		return lease.NewAttributeError("shm_size_mb", "must be from 1 to %d", maxMemoryMB)
	case s.PIDsLimit < 0 || s.PIDsLimit > maxPIDs:
		return lease.NewAttributeError("pids_limit", "must be from 1 to %d; omit it for no limit", maxPIDs)
	}
	return nil
}

func (s Spec) nanoCPUs() int64 { return int64(math.Round(s.CPUs * 1e9)) }

func (s *Spec) normalizeNetwork() error {
	s.Network = strings.TrimSpace(s.Network)
	switch builtIn := strings.ToLower(s.Network); builtIn {
	case "", network.NetworkDefault, network.NetworkBridge:
		s.Network = ""
	case network.NetworkHost, network.NetworkNone:
		s.Network = builtIn
		if len(s.Ports) > 0 {
			return lease.NewAttributeError("ports", "cannot be published from the network %q", builtIn)
		}
	default:
		if !objectNamePattern.MatchString(s.Network) {
			return lease.NewAttributeError("network", "must be the name or ID of a network: letters, digits and _ . -")
		}
	}
	return nil
}

// cleanPath normalizes an absolute Linux path.
func cleanPath(text string) (clean string, ok bool) {
	text = strings.TrimSpace(text)
	// Cleaning can expose a space that the next parse would trim.
	clean = path.Clean(text)
	return clean, path.IsAbs(text) && !strings.ContainsFunc(text, unicode.IsControl) && clean == strings.TrimSpace(clean)
}

// normalizeKeyword normalizes an enumerated value, and omits the default.
func normalizeKeyword[T ~string](keyword, defaultValue T) T {
	keyword = T(strings.ToLower(strings.TrimSpace(string(keyword))))
	if keyword == defaultValue {
		return ""
	}
	return keyword
}
