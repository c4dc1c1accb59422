package daytonav2

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	maxAllowListEntries = 128
	maxEnvValueBytes    = 64 << 10
)

var (
	userPattern    = regexp.MustCompile(`^([a-z_][a-z0-9_.-]{0,31})?$`)
	envNamePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// acceptedDomain is Daytona's rule for a domain, in lower case and excluding length limits.
	acceptedDomain = regexp.MustCompile(`^(\*\.)?([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z]([a-z0-9-]*[a-z0-9])?$`)
)

// An action is the operation that Daytona performs when a timer fires.
type action string

const (
	actionDelete action = "delete"
	actionStop   action = "stop"
	actionPause  action = "pause"
)

// A Spec is the resource's daytona_v2 attribute.
type Spec struct {
	createFields
	Region string        `json:"region,omitempty"`
	Env    lease.Secrets `json:"env,omitempty"`

	// NetworkBlockAll is false with an allow list, which implies it.
	NetworkBlockAll    bool     `json:"network_block_all,omitempty"`
	NetworkAllowList   []string `json:"network_allow_list,omitempty"`
	DomainAllowList    []string `json:"domain_allow_list,omitempty"`
	PassthroughDomains []string `json:"passthrough_domains,omitempty"`

	IdleTimeout string `json:"idle_timeout,omitempty"`
	OnIdle      action `json:"on_idle,omitempty"`
}

// createFields are the attributes that the create request includes unchanged.
type createFields struct {
	Image        string  `json:"image,omitempty"`
	User         string  `json:"user,omitempty"`
	CPU          float64 `json:"cpu,omitempty"`
	CoresMax     float64 `json:"cores_max,omitempty"`
	MemoryMiB    int64   `json:"memory_mib,omitempty"`
	MemoryMaxMiB int64   `json:"memory_max_mib,omitempty"`
	DiskMiB      int64   `json:"disk_mib,omitempty"`
	DiskMaxMiB   int64   `json:"disk_max_mib,omitempty"`
	Persistent   bool    `json:"persistent,omitempty"`
}

// Kind implements [lease.Spec].
func (Spec) Kind() lease.Kind { return kind }

// Location implements [lease.Spec]. A project is searched in full, regardless of the region.
func (Spec) Location() lease.Location { return "" }

// Secrets implements [lease.Spec].
func (s Spec) Secrets() lease.Secrets { return s.Env }

func convertSpec(spec lease.Spec) (Spec, error) {
	s, ok := spec.(Spec)
	if !ok {
		return Spec{}, fmt.Errorf("the spec has kind %s, expected %s", spec.Kind(), kind)
	}
	return s, nil
}

func parseSpec(object json.RawMessage) (lease.Spec, error) {
	var s Spec
	if err := backend.Decode(object, &s); err != nil {
		return nil, err
	}
	common.TrimStrings(&s.Image, &s.Region, &s.User)
	s.Region = strings.ToLower(s.Region)
	if !userPattern.MatchString(s.User) {
		return nil, lease.NewAttributeError("user", "must be a user name: up to 32 lower-case letters, digits and _ . -, starting with a letter or _")
	}
	err := cmp.Or(common.CheckName("image", s.Image), common.CheckName("region", s.Region), s.checkResources(), s.normaliseNetwork(), s.normaliseIdle())
	if err != nil {
		return nil, err
	}
	return s, nil
}

// A resource is the guaranteed amount of CPU, memory or disk, and its upper limit. Zero is unset.
type resource struct {
	reservedAttribute, limitAttribute string
	reserved, limit                   float64
	minReserved, minLimit             float64
}

func (s Spec) listResources() []resource {
	return []resource{
		{"cpu", "cores_max", s.CPU, s.CoresMax, 0.125, 0.5},
		{"memory_mib", "memory_max_mib", float64(s.MemoryMiB), float64(s.MemoryMaxMiB), 512, 256},
		{"disk_mib", "disk_max_mib", float64(s.DiskMiB), float64(s.DiskMaxMiB), 10240, 512},
	}
}

func (s Spec) checkResources() error {
	for _, r := range s.listResources() {
		if r.reserved != 0 && r.reserved < r.minReserved {
			return lease.NewAttributeError(r.reservedAttribute, "is %v; the minimum is %v", r.reserved, r.minReserved)
		}
		if minimum := max(r.minLimit, r.reserved); r.limit != 0 && r.limit < minimum {
			return lease.NewAttributeError(r.limitAttribute, "is %v; it must be at least %v, and at least %s", r.limit, r.minLimit, r.reservedAttribute)
		}
	}
	if math.Mod(s.CoresMax, 0.5) != 0 {
		return lease.NewAttributeError("cores_max", "is %v, which is not a multiple of 0.5", s.CoresMax)
	}
	return nil
}

func (s *Spec) normaliseIdle() error {
	s.IdleTimeout = strings.ToLower(strings.TrimSpace(s.IdleTimeout))
	if common.IsZeroInterval(s.IdleTimeout) {
		s.IdleTimeout = ""
	}
	switch s.OnIdle = action(strings.ToLower(strings.TrimSpace(string(s.OnIdle)))); s.OnIdle {
	case "", actionDelete, actionStop, actionPause:
	default:
		return lease.NewAttributeError("on_idle", "is %.40q: use pause, stop or delete", s.OnIdle)
	}
	if s.OnIdle == s.defaultIdleAction() {
		s.OnIdle = ""
	}
	return common.NormaliseInterval("idle_timeout", &s.IdleTimeout)
}

// defaultIdleAction preserves as much of the sandbox's state as Daytona supports.
func (s Spec) defaultIdleAction() action {
	if s.Persistent {
		return actionPause
	}
	return actionDelete
}

// checkCreate refuses an intent that Daytona always refuses. Cross-attribute rules are checked here, where all values are known.
func checkCreate(intent lease.Intent) error {
	spec, err := convertSpec(intent.Spec)
	switch {
	case err != nil:
		return err
	case spec.OnIdle != "" && !spec.Persistent:
		return lease.NewAttributeError("daytona_v2.on_idle", "is %q, which needs persistent = true", spec.OnIdle)
	case spec.OnIdle != "" && spec.IdleTimeout == "":
		return lease.NewAttributeError("daytona_v2.on_idle", "needs idle_timeout")
	}
	return cmp.Or(spec.checkNetwork(), checkEnv("daytona_v2.env", spec.Env), checkEnv("daytona_v2.env_wo", intent.WriteOnlyEnv), common.CheckLabels(intent.Labels))
}

func checkEnv(attribute string, env lease.Secrets) error {
	allowed := []string{"DAYTONA_API_URL", "DAYTONA_OTEL_ENDPOINT", "DAYTONA_DOCKER_START"}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		switch {
		case len(name) > 256 || !envNamePattern.MatchString(name):
			return lease.NewAttributeError(attribute, "has the variable %.80q: Daytona accepts up to 256 letters, digits and _, with no digit first", name)
		case strings.HasPrefix(name, "RLP_"), strings.HasPrefix(name, "DAYTONA_") && !slices.Contains(allowed, name):
			return lease.NewAttributeError(attribute, "has the variable %q, whose prefix Daytona reserves", name)
		case len(env[name]) > maxEnvValueBytes:
			return lease.NewAttributeError(attribute, "has %d bytes in %q; Daytona's limit is %d", len(env[name]), name, maxEnvValueBytes)
		}
	}
	return nil
}
