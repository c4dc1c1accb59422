package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// IsIntentKnown reports whether every input of the fingerprint is known.
func (l *Lease) IsIntentKnown() bool {
	for _, b := range backendschema.All() {
		if !l.IsKnown(string(b.Driver.Kind)) {
			return false
		}
	}
	if l.IsNamed {
		return l.IsKnown(lease.FieldName, lease.FieldPool)
	}
	return l.IsKnown(AttrLeaseID, lease.FieldSlug, lease.FieldLabels, lease.FieldTTL)
}

// Intent returns the requested machine. Parts that are unknown read as unset.
func (l *Lease) Intent() (intent lease.Intent, err error) {
	intent.ID, intent.Name, intent.Pool, intent.Labels = l.ID, l.Name, l.Pool, l.Labels
	if intent.Spec, err = l.Spec(); err != nil {
		return intent, err
	}
	intent.WriteOnlyEnv = l.WriteOnlyEnv()
	if text := l.Text(lease.FieldSlug); text != "" {
		if intent.Slug, err = lease.ParseSlug(text); err != nil {
			return intent, err
		}
	}
	if text := l.Text(lease.FieldTTL); text != "" {
		if intent.TTL, err = lease.ParseDuration(text); err != nil {
			return intent, err
		}
	}
	return intent, intent.Validate()
}

// WriteOnlyEnv returns env_wo, which is empty unless the object is a configuration.
func (l *Lease) WriteOnlyEnv() (env lease.Secrets) {
	for _, b := range l.ListConfiguredBackends() {
		_ = json.Unmarshal(tfvalue.NewObject(l.Attributes[string(b.Driver.Kind)]).JSON(lease.FieldWriteOnlyEnv), &env) // an absent attribute leaves env nil
	}
	return env
}

// CheckCreate refuses a known intent that its backend would always refuse.
func (l *Lease) CheckCreate() error {
	intent, err := l.Intent()
	if err != nil || intent.Spec == nil {
		return err
	}
	intent.ID = cmp.Or(intent.ID, lease.NewRandomID()) // the name's next lease has no ID yet
	if check := l.ListConfiguredBackends()[0].Driver.CheckCreate; check != nil {
		return check(intent)
	}
	return nil
}

// ListConfiguredBackends returns the backends whose object is set, or unknown.
func (l *Lease) ListConfiguredBackends() (configured []backendschema.Backend) {
	for _, b := range backendschema.All() {
		if l.Has(string(b.Driver.Kind)) {
			configured = append(configured, b)
		}
	}
	return configured
}

// JoinKinds lists the backends' attribute names.
func JoinKinds(backends []backendschema.Backend, separator string) string {
	var kinds []string
	for _, b := range backends {
		kinds = append(kinds, string(b.Driver.Kind))
	}
	return strings.Join(kinds, separator)
}

// Spec parses the configured backend object. It is nil with from_pool.
func (l *Lease) Spec() (lease.Spec, error) {
	configured := l.ListConfiguredBackends()
	switch {
	case l.Has(lease.FieldPool) && len(configured) > 0:
		return nil, lease.NewAttributeError(lease.FieldPool, "conflicts with a backend object: remove it, or %s", JoinKinds(configured, " and "))
	case l.Has(lease.FieldPool):
		return nil, nil
	case len(configured) == 0:
		return nil, fmt.Errorf("a lease requires exactly one of %s", JoinKinds(backendschema.All(), ", "))
	case len(configured) > 1:
		return nil, fmt.Errorf("a lease requires exactly one backend, but has %s", JoinKinds(configured, " and "))
	}
	kind := string(configured[0].Driver.Kind)
	attributes := tfvalue.NewObject(l.Attributes[kind])
	attributes.SetNull(lease.FieldWriteOnlyEnv)
	spec, err := configured[0].Driver.ParseSpec(tfvalue.ToJSON(attributes.Value()))
	if invalid, ok := errors.AsType[*lease.AttributeError](err); ok {
		return nil, &lease.AttributeError{Attribute: kind + "." + invalid.Attribute, Err: invalid.Err}
	}
	return spec, err
}

// EncodePublicSpec returns a backend's object without its sensitive and write-only attributes, or nil if
// any other attribute is unknown.
func (l *Lease) EncodePublicSpec(b backendschema.Backend) json.RawMessage {
	value := l.Attributes[string(b.Driver.Kind)]
	spec := tfvalue.NewObject(value)
	for name := range spec.Attributes {
		if isSecret(b, name) {
			spec.SetNull(name)
		}
	}
	if !value.IsKnown() || !spec.Value().IsFullyKnown() {
		return nil
	}
	return tfvalue.ToJSON(spec.Value())
}

// isSecret reports whether the ledger has at most a digest of an attribute of a backend's object.
func isSecret(b backendschema.Backend, name string) bool {
	attribute, declared := b.Spec[name]
	return name == lease.FieldWriteOnlyEnv || declared && (attribute.IsSensitive() || attribute.IsWriteOnly())
}

// ListSecretFields returns the attributes of a recorded intent whose values an import cannot restore.
func ListSecretFields(record lease.Lease) []string {
	b := backendschema.FindBackend(record.Kind)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(record.Intent.ExtractNested(record.Kind))), func(name string) bool { return !isSecret(b, name) })
}
