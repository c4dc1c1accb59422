// Package model converts between Terraform's values for a lease and the core's types. It does no I/O.
package model

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// The attributes that the provider reads or writes by name, except those of the intent.
const (
	AttrLeaseID      = "lease_id"
	AttrWaitForReady = "wait_for_ready"
	AttrIfExists     = "if_exists"
	AttrTimeouts     = "timeouts"
	AttrRenewOn      = "renew_on"
	AttrKeepRunning  = "keep_running"
	AttrGracePeriod  = "grace_period"

	AttrID            = "id"
	AttrBackend       = "backend"
	AttrStatus        = "status"
	AttrReleaseReason = "release_reason"
	AttrExpiresAt     = "expires_at"
	AttrFingerprint   = "fingerprint"
	AttrNativeID      = "native_id"
	AttrNonce         = "nonce"
	AttrHolder        = "holder"
	AttrProject       = "project"
	AttrOwner         = "owner"
	AttrReady         = "ready"
	AttrIPAddress     = "ip_address"
	AttrMachineName   = "machine_name"
	AttrRenewedAt     = "renewed_at"
)

// ParseLeaseID is stricter than the CLI commands: the attribute's value is passed on to other
// tools, and the Crabbox CLI treats an upper-case ID as a slug.
func ParseLeaseID(text string) (lease.ID, error) {
	id, err := lease.ParseID(text)
	if err == nil && string(id) != strings.TrimSpace(text) {
		return "", fmt.Errorf("%q is not a lease ID: write it in lower case, as %q", text, id)
	}
	return id, err
}

// A Lease is the configuration, plan or state of a lease. Each backend adds attributes of its own,
// so only the common ones are decoded into fields. A field is zero while its attribute is null or unknown.
type Lease struct {
	tfvalue.Object
	// IsNamed distinguishes a crabbox_lease from a crabbox_fixed_lease.
	IsNamed bool
	ID      lease.ID

	// Name is empty for a fixed lease, whose name attribute is that of its machine.
	Name   lease.Name
	Pool   lease.PoolName
	Labels lease.Labels
	TTL    time.Duration
	// GracePeriod is as configured, or the default. See [Lease.Settings].
	GracePeriod time.Duration
	// IfExists defaults here, not in the schema, so that a state without it plans no change.
	IfExists     reconcile.IfExists
	WaitForReady bool
	KeepRunning  bool
	Timeouts     Timeouts

	Kind        lease.Kind
	Status      lease.Status
	Nonce       lease.Nonce
	Fingerprint lease.Fingerprint
	Holder      lease.Holder
}

// New decodes a configuration, plan or state.
func New(value tftypes.Value) *Lease { return decodeLease(tfvalue.NewObject(value)) }

// decodeLease ignores parse errors, which the schema's validators have reported.
func decodeLease(values tfvalue.Object) *Lease {
	l := &Lease{
		Object: values, IfExists: reconcile.IfExistsAdopt,
		Labels:       lease.Fields{lease.FieldLabels: values.JSON(lease.FieldLabels)}.Labels(),
		WaitForReady: tfvalue.As[bool](values.Attributes[AttrWaitForReady]),
		KeepRunning:  tfvalue.As[bool](values.Attributes[AttrKeepRunning]),
		Timeouts:     decodeTimeouts(tfvalue.NewObject(values.Attributes[AttrTimeouts])),
		Kind:         lease.Kind(values.Text(AttrBackend)),
		Status:       lease.Status(values.Text(AttrStatus)),
		Nonce:        lease.Nonce(values.Text(AttrNonce)),
		Fingerprint:  lease.Fingerprint(values.Text(AttrFingerprint)),
		Holder:       lease.Holder(values.Text(AttrHolder)),
	}
	l.ID, _ = lease.ParseID(values.Text(AttrLeaseID))
	if configured := l.ListConfiguredBackends(); l.Kind == "" && len(configured) == 1 {
		l.Kind = configured[0].Driver.Kind
	}
	l.TTL, _ = lease.ParseDuration(values.Text(lease.FieldTTL))
	if _, l.IsNamed = values.Attributes[AttrMachineName]; l.IsNamed {
		l.Name, _ = lease.ParseName(values.Text(lease.FieldName))
		l.Pool, _ = lease.ParsePoolName(values.Text(lease.FieldPool))
	}
	// A default in the schema would plan a change for older states.
	if l.GracePeriod = lease.DefaultGracePeriod; values.Text(AttrGracePeriod) != "" {
		l.GracePeriod, _ = lease.ParseGracePeriod(values.Text(AttrGracePeriod))
	}
	if values.Has(AttrIfExists) {
		l.IfExists = ParseChoice[reconcile.IfExists](values.Text(AttrIfExists))
	}
	return l
}

// Settings returns a named lease's settings. A backend with native expiry has no grace period.
func (l *Lease) Settings() lease.Settings {
	if backendschema.FindBackend(l.Kind).Driver.Capabilities.NativeExpiry {
		return lease.Settings{Labels: l.Labels}
	}
	return lease.Settings{Labels: l.Labels, GracePeriod: l.GracePeriod}
}

// HasSettings reports whether a named lease has these settings.
func (l *Lease) HasSettings(settings lease.Settings) bool {
	return l.Settings().GracePeriod == settings.GracePeriod && maps.Equal(l.Labels, settings.Labels)
}

// IsLive reports whether a state's lease may still have a machine.
func (l *Lease) IsLive() bool { return l.Status != lease.StatusReleased }

// Clone returns an independent copy.
func (l *Lease) Clone() *Lease { return decodeLease(l.Object.Clone()) }

// WithAttribute returns a copy in which one attribute is replaced.
func (l *Lease) WithAttribute(name string, value tftypes.Value) *Lease {
	return decodeLease(l.Object.WithAttribute(name, value))
}

// SetFields replaces attributes, and updates the decoded fields.
func (l *Lease) SetFields(fields lease.Fields) error {
	err := l.Object.SetFields(fields)
	*l = *decodeLease(l.Object)
	return err
}
