// Package backend contains the code that the backends share besides the state machine: the Driver that
// the provider and the operator commands use, the HTTP client, and the parsing of settings.
package backend

import (
	"context"
	"encoding/json"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A Driver describes one kind of backend.
type Driver struct {
	Kind lease.Kind
	// Block is the provider attribute that contains the connection settings. Several kinds may share a block.
	Block        string
	Capabilities Capabilities

	// HostnameAttribute, if set, is the spec attribute whose value also refers to an open lease in a command.
	HostnameAttribute string

	// ParseSpec reads the resource's backend object, given as JSON with unset attributes
	// omitted. It normalises and validates, with no I/O, and reports an invalid attribute with [lease.NewAttributeError].
	// It must accept the JSON of a spec that it returned, apart from "env".
	ParseSpec func(object json.RawMessage) (lease.Spec, error)

	// SpecWarnings, if set, accepts the same object, and returns warnings for values that are valid but probably unintended.
	SpecWarnings func(object json.RawMessage) []lease.Warning

	// CheckCreate, if set, refuses with no I/O an intent that the backend would always refuse, and
	// reports the full attribute path. Only a new lease is checked, so that a recorded lease can be destroyed.
	CheckCreate func(lease.Intent) error

	// CheckPool is set if the backend supports pools. It refuses a spec that two machines cannot share.
	CheckPool func(lease.Spec) error

	// Open reads the settings and creates a client, without sending a request. If no setting specifies the
	// backend's endpoint, the error wraps [engine.ErrNotConfigured].
	Open func(Options) (Connection, error)
}

// Capabilities are the properties of a backend that are known without a connection.
type Capabilities struct {
	// Scope and Address are short descriptions of the backend's scope and address values.
	Scope   string
	Address string
	// Identity lists the keys of the backend's [lease.Identity].
	Identity []string
	// NativeExpiry means that the backend terminates a machine at its deadline automatically.
	NativeExpiry bool
}

// Options are the sources of a connection's settings.
type Options struct {
	// Settings is the provider's block as JSON, with unset attributes omitted, or nil. It takes precedence
	// over the environment.
	Settings json.RawMessage
	Env      Env
	// NamedOnly excludes a default socket, kubeconfig or in-cluster account: the backend is being
	// searched without being selected, so it is used only if settings or variables configure it.
	NamedOnly bool
	UserAgent string
}

// A Connection is an open backend.
type Connection interface {
	engine.Backend
	Executor
	TunnelOpener
	// Diagnose checks the connection and permissions at the default location, and changes nothing.
	Diagnose(ctx context.Context) []Check
}

// A Check is one line of a diagnosis.
type Check struct {
	Name   string
	Result Result
	Detail string
}

// A Result is the outcome of a check.
type Result string

// The results.
const (
	Pass Result = "ok"
	Warn Result = "warning"
	Fail Result = "failed"
)

// NewCheck returns a check that passed with detail, or failed with err.
func NewCheck(name, detail string, err error) Check {
	if err != nil {
		return Check{Name: name, Result: Fail, Detail: err.Error()}
	}
	return Check{Name: name, Result: Pass, Detail: detail}
}
