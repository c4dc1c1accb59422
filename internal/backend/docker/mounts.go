package docker

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const maxMounts = 128

// A Mount attaches a volume, a path of the engine's host or a tmpfs in the container.
type Mount struct {
	// Type is empty for a volume.
	Type mount.Type `json:"type,omitempty"`
	// Source is empty for a tmpfs and for an anonymous volume.
	Source   string `json:"source,omitempty"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Exec allows programs on a tmpfs to run.
	Exec bool `json:"exec,omitempty"`
}

// windowsPathPattern is a source that Docker Desktop translates.
var windowsPathPattern = regexp.MustCompile(`^[A-Za-z]:[\\/]\PC*$`)

func (s *Spec) normalizeMounts() error {
	if len(s.Mounts) > maxMounts {
		return lease.NewAttributeError("mounts", "has %d entries; the limit is %d", len(s.Mounts), maxMounts)
	}
	for i := range s.Mounts {
		if err := s.Mounts[i].normalize(); err != nil {
			return err
		}
	}
	slices.SortFunc(s.Mounts, func(a, b Mount) int { return cmp.Compare(a.Target, b.Target) })
	s.Mounts = slices.Compact(s.Mounts)
	for i := 1; i < len(s.Mounts); i++ {
		if target := s.Mounts[i].Target; target == s.Mounts[i-1].Target {
			return lease.NewAttributeError("mounts", "uses the target %.200q twice", target)
		}
	}
	return nil
}

func (m *Mount) normalize() error {
	target, ok := cleanPath(m.Target)
	if !ok || target == "/" {
		return lease.NewAttributeError("mounts", "has the target %.200q: use an absolute path other than /", m.Target)
	}
	m.Type, m.Source, m.Target = normalizeKeyword(m.Type, mount.TypeVolume), strings.TrimSpace(m.Source), target
	if m.Exec && m.Type != mount.TypeTmpfs {
		return lease.NewAttributeError("mounts", "has exec for %.200q, which is not a tmpfs: other mounts allow programs already", m.Target)
	}
	switch m.Type {
	case "":
		if m.Source != "" && !objectNamePattern.MatchString(m.Source) {
			return lease.NewAttributeError("mounts", `has the source %.200q, which is not a volume's name: for a path, set type = "bind"`, m.Source)
		}
	case mount.TypeBind:
		if source, ok := cleanPath(m.Source); ok {
			m.Source = source
		} else if !windowsPathPattern.MatchString(m.Source) {
			return lease.NewAttributeError("mounts", "has the bind source %.200q: use an absolute path on the engine's host", m.Source)
		}
	case mount.TypeTmpfs:
		if m.Source != "" {
			return lease.NewAttributeError("mounts", "has a source for the tmpfs at %.200q, which accepts none", m.Target)
		}
	default:
		return lease.NewAttributeError("mounts", "has the type %.20q: use volume, bind or tmpfs", m.Type)
	}
	return nil
}

// applyMounts uses the older Tmpfs field for an executable tmpfs, which a Mount supports only from API 1.46.
func (s Spec) applyMounts(config *container.HostConfig) {
	config.Tmpfs = map[string]string{}
	for _, m := range s.Mounts {
		switch {
		case m.Exec && m.ReadOnly:
			config.Tmpfs[m.Target] = "exec,ro"
		case m.Exec:
			config.Tmpfs[m.Target] = "exec"
		default:
			config.Mounts = append(config.Mounts, mount.Mount{Type: cmp.Or(m.Type, mount.TypeVolume), Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly})
		}
	}
}
