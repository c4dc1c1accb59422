package daytona

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	defaultUser        = "daytona"
	defaultAutoArchive = "168h"
	// onStop is the only way to request an ephemeral sandbox. Daytona encodes that as an interval
	// of 0, which users write to mean "never".
	onStop      = "on_stop"
	maxNetworks = 10
	maxDomains  = 100
)

var userPattern = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9_.-]{0,31})?$`)

// A Spec is the resource's daytona attribute.
type Spec struct {
	Snapshot string        `json:"snapshot,omitempty"`
	Target   string        `json:"target,omitempty"`
	User     string        `json:"user,omitempty"`
	Env      lease.Secrets `json:"env,omitempty"`

	NetworkBlockAll  bool     `json:"network_block_all,omitempty"`
	NetworkAllowList []string `json:"network_allow_list,omitempty"`
	DomainAllowList  []string `json:"domain_allow_list,omitempty"`
	// EmptyAllowList names a list that is set and has no entries. It is not part of the fingerprint,
	// so an existing lease is unchanged; only a create refuses it.
	EmptyAllowList string `json:"-"`

	AutoStop    string `json:"auto_stop,omitempty"`
	AutoArchive string `json:"auto_archive,omitempty"`
	AutoDelete  string `json:"auto_delete,omitempty"`
}

// Kind implements [lease.Spec].
func (Spec) Kind() lease.Kind { return kind }

// Location implements [lease.Spec]. An organization is searched in full, regardless of the region.
func (Spec) Location() lease.Location { return "" }

// Secrets implements [lease.Spec].
func (s Spec) Secrets() lease.Secrets { return s.Env }

func parseSpec(object json.RawMessage) (lease.Spec, error) {
	var s Spec
	if err := backend.Decode(object, &s); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.normaliseNames(), s.normaliseNetwork(), s.normaliseIntervals()); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Spec) normaliseNames() error {
	common.TrimStrings(&s.Snapshot, &s.Target, &s.User)
	if err := cmp.Or(common.CheckName("snapshot", s.Snapshot), common.CheckName("target", s.Target)); err != nil {
		return err
	}
	if !userPattern.MatchString(s.User) {
		return lease.NewAttributeError("user", "must be a user name: up to 32 letters, digits and _ . -")
	}
	if isUUID(s.Snapshot) {
		s.Snapshot = strings.ToLower(s.Snapshot)
	}
	if s.User == defaultUser {
		s.User = ""
	}
	return nil
}

func isUUID(text string) bool {
	return len(text) == len(uuid.Nil.String()) && uuid.Validate(text) == nil
}

func (s *Spec) normaliseNetwork() (err error) {
	if s.NetworkAllowList != nil && len(s.NetworkAllowList) == 0 {
		s.EmptyAllowList = "network_allow_list"
	}
	if s.DomainAllowList != nil && len(s.DomainAllowList) == 0 {
		s.EmptyAllowList = "domain_allow_list"
	}
	if s.NetworkAllowList, err = common.NormaliseNetworks("network_allow_list", s.NetworkAllowList, maxNetworks); err != nil {
		return err
	}
	s.DomainAllowList, err = common.NormaliseDomains("domain_allow_list", s.DomainAllowList, maxDomains)
	if err == nil && s.NetworkBlockAll && len(s.NetworkAllowList)+len(s.DomainAllowList) > 0 {
		return lease.NewAttributeError("network_block_all", "cannot be combined with an allow list, which already blocks everything else")
	}
	return err
}

func (s *Spec) normaliseIntervals() error {
	for _, text := range []*string{&s.AutoStop, &s.AutoArchive, &s.AutoDelete} {
		*text = strings.ToLower(strings.TrimSpace(*text))
	}
	switch {
	case common.IsZeroInterval(s.AutoArchive):
		return lease.NewAttributeError("auto_archive", "cannot be zero: Daytona always archives a stopped sandbox eventually")
	case common.IsZeroInterval(s.AutoDelete):
		return lease.NewAttributeError("auto_delete", "cannot be zero: omit it to retain a stopped sandbox, or use %q to delete it when it stops", onStop)
	case common.IsZeroInterval(s.AutoStop):
		s.AutoStop = ""
	}
	err := cmp.Or(common.NormaliseInterval("auto_stop", &s.AutoStop), common.NormaliseInterval("auto_archive", &s.AutoArchive))
	if s.AutoArchive == defaultAutoArchive {
		s.AutoArchive = ""
	}
	if err != nil || s.AutoDelete == onStop {
		return err
	}
	return common.NormaliseInterval("auto_delete", &s.AutoDelete)
}

// toMinutes converts a normalised interval to Daytona's format.
func toMinutes(interval string, unset int) int {
	if interval == onStop {
		return 0
	}
	if d, err := lease.ParseDuration(interval); err == nil {
		return int(d / time.Minute)
	}
	return unset
}
