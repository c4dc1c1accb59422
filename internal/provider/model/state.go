package model

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"cmp"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/backendschema"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
)

// observedOutputs are the common outputs that no merge reads.
type observedOutputs struct {
	NativeID  string `json:"native_id,omitempty"`
	IPAddress string `json:"ip_address,omitempty"`
	Ready     bool   `json:"ready"`
	Owner     string `json:"owner,omitempty"`
}

// SetComputedAttributes writes a lease into the outputs.
//
// While the machine exists, its IP address and ports retain their last values, so that the resources that
// read them can still be planned and destroyed. An ended lease retains only its machine's names and IDs.
func (l *Lease) SetComputedAttributes(result engine.Result) error {
	previous := l
	if l.Nonce != result.Nonce {
		previous = New(tftypes.NewValue(l.Value().Type(), nil))
	}
	machine, mayExist := result.Machine, result.Phase.IsOpen() && result.Status != lease.StatusConflict
	observed := observedOutputs{NativeID: previous.Text(AttrNativeID), Ready: result.IsReady(), Owner: result.Owner.String()}
	nameAttribute, fields := lease.FieldName, lease.Fields{}
	if l.IsNamed {
		nameAttribute = AttrMachineName
	}
	machineName := cmp.Or(previous.Text(nameAttribute), result.ID.MachineName())
	for name := range l.Outputs() {
		fields[name] = nil
	}
	if mayExist {
		observed.IPAddress = previous.Text(AttrIPAddress)
	}
	if machine != nil {
		observed.NativeID, machineName, observed.IPAddress = machine.NativeID, machine.Name, cmp.Or(machine.IPAddress, observed.IPAddress)
		if machine.ReadinessUnknown {
			observed.Ready = result.Status == lease.StatusAcquired && tfvalue.As[bool](previous.Attributes[AttrReady])
		}
		maps.Copy(fields, machine.Outputs)
	}
	b := backendschema.FindBackend(result.Kind)
	for name, output := range b.Outputs {
		isPortMap := output.Kind == backendschema.NumberMapOutput
		switch {
		case isPortMap && mayExist:
			fields[name] = mergeJSONObjects(previous.JSON(name), fields[name])
		case machine != nil:
		case isPortMap:
			fields[name] = json.RawMessage("{}") // not null, so that lookup() works
		case !slices.Contains(b.LiveOutputs, name):
			fields[name] = previous.JSON(name)
		}
	}
	state, _ := result.ToState(result.Status)
	maps.Copy(fields, lease.EncodeFields(state))
	maps.Copy(fields, lease.EncodeFields(observed))
	if err := l.SetFields(fields); err != nil {
		return err
	}
	if l.SetText(nameAttribute, machineName); l.IsNamed {
		l.SetText(AttrLeaseID, string(result.ID))
	}
	*l = *decodeLease(l.Object)
	return nil
}

// mergeJSONObjects prefers the members of latest. Either argument may be nil.
func mergeJSONObjects(earlier, latest json.RawMessage) json.RawMessage {
	var members, overrides lease.Fields
	_, _ = json.Unmarshal(earlier, &members), json.Unmarshal(latest, &overrides) // nil has no members
	merged := lease.Fields{}
	maps.Copy(merged, members)
	maps.Copy(merged, overrides)
	data, _ := json.Marshal(merged) // the members are valid JSON
	return data
}

// SetImportedLease writes a lease into an empty state, with the defaults of the arguments that have one.
func (l *Lease) SetImportedLease(result engine.Result) error {
	defaults := lease.Fields{AttrWaitForReady: json.RawMessage("true"), AttrKeepRunning: json.RawMessage("true")}
	return errors.Join(l.SetComputedAttributes(result), l.SetIntent(result.Lease), l.SetFields(defaults))
}

// mutableSettings are the settings of a named lease that are not part of its intent.
type mutableSettings struct {
	Labels      lease.Labels `json:"labels,omitempty"`
	TTL         string       `json:"ttl,omitempty"`
	GracePeriod string       `json:"grace_period,omitempty"`
}

// SetIntent writes the intent fields that the record contains. Call it after SetComputedAttributes.
func (l *Lease) SetIntent(record lease.Lease) error {
	fields := lease.Fields{}
	if !l.Has(AttrLeaseID) {
		fields[AttrLeaseID] = l.JSON(AttrID)
	}
	for _, name := range []string{lease.FieldSlug, lease.FieldLabels, lease.FieldTTL} {
		fields[name] = record.Intent[name]
	}
	if record.Name != "" {
		settings := mutableSettings{Labels: record.Labels}
		if record.TTL > 0 {
			settings.TTL = lease.FormatDuration(record.TTL)
		}
		// A lease that was imported from its marker, or migrated, has a zero GracePeriod until a state is merged.
		isRecorded := record.GracePeriod > 0 || record.SettingsRevision > 0 || record.DeadlineRevision > 0 && !record.Imported
		if isRecorded && record.GracePeriod != lease.DefaultGracePeriod && !backendschema.FindBackend(record.Kind).Driver.Capabilities.NativeExpiry {
			settings.GracePeriod = lease.FormatDuration(record.GracePeriod)
		}
		maps.Copy(fields, lease.EncodeFields(settings))
	}
	if l.IsNamed && !l.Has(lease.FieldName) {
		l.SetText(lease.FieldName, string(record.Name))
	}
	if record.Pool != "" {
		fields[lease.FieldPool], _ = json.Marshal(record.Pool) // a string
	} else if record.Intent != nil {
		spec := record.Intent.ExtractNested(record.Kind)
		for _, name := range ListSecretFields(record) {
			delete(spec, name)
		}
		data, err := json.Marshal(spec)
		if err != nil {
			return err
		}
		fields[string(record.Kind)] = data
	}
	return l.SetFields(fields)
}

// RecordKey is the private state key for the record fields that are not attributes.
const RecordKey PrivateKey[lease.PrivateState] = "lease"

// SaveRecord writes the private part of stored to private state. A revision versions the values in state, so it is
// copied from stored only if state has the same values.
func (l *Lease) SaveRecord(ctx context.Context, stored lease.Lease, private PrivateState, diags *diag.Diagnostics) {
	previous := RecordKey.Read(ctx, private, diags)
	state, record := stored.ToState(l.Status)
	if l.IsNamed && !l.HasSettings(stored.Settings) {
		record.SettingsRevision = previous.SettingsRevision
	}
	if !bytes.Equal(l.JSON(AttrRenewedAt), lease.EncodeFields(state)[AttrRenewedAt]) {
		record.DeadlineRevision = previous.DeadlineRevision
	}
	RecordKey.Write(ctx, private, record, diags)
}

// ToRecord rebuilds the ledger's record from a state.
func (l *Lease) ToRecord(private lease.PrivateState) (lease.Lease, error) {
	state, err := tfvalue.DecodeObject[lease.State](l.Object)
	if err != nil {
		return lease.Lease{}, fmt.Errorf("the lease's state is corrupt: %w", err)
	}
	isComplete := state.ID != "" && state.Backend != "" && state.Scope != "" && state.Address != "" && state.Nonce != "" &&
		state.Holder != "" && !state.SettledAt.IsZero()
	if !isComplete {
		return lease.Lease{}, fmt.Errorf(
			"the state of %s is incomplete; remove it with `state rm` and import the lease again", l.Text(AttrLeaseID))
	}
	record := state.ToLease(private)
	record.NativeExpiry = record.IsIdentified() && backendschema.FindBackend(record.Kind).Driver.Capabilities.NativeExpiry
	if l.IsNamed {
		record.Name, record.Pool, record.Settings, record.TTL = l.Name, l.Pool, l.Settings(), l.TTL
	}
	// After an import, the intent in state may be incomplete.
	if intent, err := l.Intent(); err == nil && intent.Fields().Fingerprint() == record.Fingerprint {
		record.Intent = intent.Fields()
	}
	return record, nil
}
