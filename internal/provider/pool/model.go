package pool

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"

	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/model"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/provider/tfvalue"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/reconcile"
)

// A poolModel is the configuration, plan or state of a pool. It has a lease's backend objects, wait_for and timeouts.
type poolModel struct{ *model.Lease }

func newModel(value tftypes.Value) poolModel { return poolModel{model.New(value)} }

// getName and getProject ignore parse errors, which the schema's validators have reported.
func (m poolModel) getName() lease.PoolName {
	name, _ := lease.ParsePoolName(m.Text(lease.FieldName))
	return name
}

func (m poolModel) getProject() lease.Project {
	project, _ := lease.ParseProject(m.Text(model.AttrProject))
	return project
}

func (m poolModel) getSize() int {
	number := tfvalue.As[big.Float](m.Attributes[attrSize])
	size, _ := number.Int64()
	return int(size)
}

// validateDefinition checks the known values of a configuration.
func (m poolModel) validateDefinition() error {
	if size := m.getSize(); size < 0 || size > maxSize {
		return lease.NewAttributeError(attrSize, "must be from 0 to %d, not %d", maxSize, size)
	}
	configured := m.ListConfiguredBackends()
	if len(configured) == 0 {
		return fmt.Errorf("a pool requires exactly one of %s", model.JoinKinds(listBackends(), ", "))
	}
	for _, b := range configured {
		spec := tfvalue.NewObject(m.Attributes[string(b.Driver.Kind)])
		for _, name := range slices.Sorted(maps.Keys(spec.Attributes)) {
			if spec.Has(name) && (name == lease.FieldEnv || name == lease.FieldWriteOnlyEnv || b.Spec[name].IsWriteOnly()) {
				return lease.NewAttributeError(string(b.Driver.Kind)+"."+name,
					"cannot be set on a pool, whose definition is stored in the ledger: pass secrets after the claim, with exec or cp")
			}
		}
	}
	if m.IsIntentKnown() {
		_, _, err := m.toPool()
		return cmp.Or(err, m.ValidateWaitFor())
	}
	return cmp.Or(m.ValidateWaitFor(), m.ValidateKnownValues())
}

// toPool returns the definition, without its owner and scope.
func (m poolModel) toPool() (pool lease.Pool, intent lease.Intent, err error) {
	pool = lease.Pool{Project: m.getProject(), Name: m.getName(), Size: m.getSize(), Timeout: m.Timeouts.Create}
	maxAge, _ := lease.ParseDuration(m.Text(attrMaxAge))
	pool.MaxAge = cmp.Or(maxAge, defaultMaxAge)
	pool.WaitFor, _ = m.Probe()
	if intent, err = m.Intent(); err != nil {
		return pool, intent, err
	}
	intent.ID, intent.Pool, pool.Kind = lease.NewRandomID(), pool.Name, intent.Spec.Kind()
	pool.Spec, pool.Fingerprint = m.JSON(string(pool.Kind)), intent.Fields().Fingerprint()

	driver := m.ListConfiguredBackends()[0].Driver
	err = driver.CheckPool(intent.Spec)
	if invalid, ok := errors.AsType[*lease.AttributeError](err); ok {
		invalid.Attribute = string(pool.Kind) + "." + invalid.Attribute
	}
	return pool, intent, cmp.Or(err, driver.CheckCreate(intent))
}

// setDefinition writes the parts of the ledger's definition that are not equivalent to the model's.
func (m poolModel) setDefinition(stored lease.Pool) error {
	current, _, _ := m.toPool() // an import has no definition yet
	fields := lease.EncodeFields(struct {
		Size int `json:"size"`
	}{stored.Size})
	if current.Fingerprint != stored.Fingerprint {
		for _, b := range listBackends() {
			fields[string(b.Driver.Kind)] = nil
		}
		fields[string(stored.Kind)] = stored.Spec
	}
	if fields[model.AttrWaitFor] = m.JSON(model.AttrWaitFor); !reflect.DeepEqual(current.WaitFor, stored.WaitFor) {
		if fields[model.AttrWaitFor] = nil; !stored.WaitFor.IsZero() {
			fields[model.AttrWaitFor], _ = json.Marshal(stored.WaitFor) // marshaling a Probe cannot fail
		}
	}
	if current.MaxAge != stored.MaxAge {
		m.SetText(attrMaxAge, lease.FormatDuration(stored.MaxAge))
	}
	return m.SetFields(fields)
}

func (m poolModel) setCounts(plan reconcile.PoolPlan) {
	m.Attributes[attrReadyCount] = tftypes.NewValue(tftypes.Number, len(plan.Warm))
	m.Attributes[attrUnfinishedCount] = tftypes.NewValue(tftypes.Number, len(plan.Unfinished))
}
