package daytona

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// Prepare implements [engine.Backend].
func (c *connection) Prepare(ctx context.Context, intent lease.Intent) (engine.PreparedCreate, error) {
	spec, err := c.checkIntent(ctx, intent)
	if err != nil {
		return engine.PreparedCreate{}, err
	}
	if err := c.activeSnapshots.Do(ctx, spec.Snapshot, func() error { return c.checkSnapshot(ctx, spec.Snapshot) }); err != nil {
		return engine.PreparedCreate{}, err
	}

	preparedAt := time.Now()
	create := engine.PreparedCreate{Send: func(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error) {
		body := newCreateBody(spec, intent, metadata)
		if !metadata.Deadline.IsZero() {
			// The deadline is relative to the ledger's clock. It was set after the preflight, which bounds
			// the remaining time regardless of this machine's clock skew.
			remaining := min(max(time.Until(metadata.Deadline), intent.TTL-time.Since(preparedAt)), intent.TTL)
			body.TTLMinutes = toTTLMinutes(remaining)
		}
		return c.sendCreate(ctx, body)
	}}
	if intent.Name == "" {
		return create, nil
	}
	address, err := c.selectAddress(ctx, intent)
	create.SelectAddress = func(_ context.Context, previous lease.Address, _ engine.AddressUseFunc) (lease.Address, error) {
		return cmp.Or(previous, address), nil
	}
	return create, err
}

func convertSpec(spec lease.Spec) (Spec, error) {
	s, ok := spec.(Spec)
	if !ok {
		return Spec{}, fmt.Errorf("the spec has kind %s, expected %s", spec.Kind(), kind)
	}
	return s, nil
}

// createBody always sets the intervals: if they are omitted, Daytona stops a sandbox after 15 minutes.
type createBody struct {
	Name             string            `json:"name"`
	Snapshot         string            `json:"snapshot,omitempty"`
	Target           string            `json:"target,omitempty"`
	User             string            `json:"user,omitempty"`
	Public           bool              `json:"public"`
	Labels           lease.Labels      `json:"labels"`
	Env              map[string]string `json:"env,omitempty"`
	NetworkBlockAll  bool              `json:"networkBlockAll,omitempty"`
	NetworkAllowList string            `json:"networkAllowList,omitempty"`
	DomainAllowList  string            `json:"domainAllowList,omitempty"`
	AutoStop         int               `json:"autoStopInterval"`
	AutoArchive      int               `json:"autoArchiveInterval"`
	AutoDelete       int               `json:"autoDeleteInterval"`
	TTLMinutes       int               `json:"ttlMinutes,omitempty"`
}

func newCreateBody(spec Spec, intent lease.Intent, metadata lease.CreateMetadata) createBody {
	const neverStop, neverDelete = 0, -1
	return createBody{
		Name: string(metadata.Address), Snapshot: spec.Snapshot, Target: spec.Target, User: spec.User, Labels: common.MergeLabels(intent, metadata), Env: intent.Env(),
		NetworkBlockAll:  spec.NetworkBlockAll,
		NetworkAllowList: strings.Join(spec.NetworkAllowList, ","),
		DomainAllowList:  strings.Join(spec.DomainAllowList, ","),
		AutoStop:         toMinutes(spec.AutoStop, neverStop),
		AutoArchive:      toMinutes(spec.AutoArchive, toMinutes(defaultAutoArchive, 0)),
		AutoDelete:       toMinutes(spec.AutoDelete, neverDelete),
	}
}

func (c *connection) sendCreate(ctx context.Context, body createBody) (lease.OperationID, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return "", &lease.CreateFailure{Err: err}
	}
	var created sandbox
	err = backend.SendOnce(ctx, func(ctx context.Context) error {
		return c.do(ctx, common.Request{Method: http.MethodPost, Path: "/sandbox", Body: data, Secrets: body.Env}, &created)
	})
	switch {
	case err != nil:
		return "", classifyCreateError(fmt.Errorf("creating the sandbox: %w", err))
	case created.Labels.Marker() != body.Labels.Marker():
		return "", errors.New("the response to the create does not describe the sandbox that was requested")
	}
	return lease.OperationID(created.ID), nil
}

// classifyCreateError converts an HTTP error to a [lease.CreateErrorResponse], regardless of its text.
func classifyCreateError(err error) error {
	response, responded := errors.AsType[*apiError](err)
	if !responded || !backend.IsFinalResponse(response.status, response.message != "") {
		return err
	}
	return common.NewCreateErrorResponse(err, response.isRetryable(), response.status == http.StatusConflict)
}
