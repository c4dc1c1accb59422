package daytonav2

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"strings"
	"time"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend/daytona/common"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	maxLabels = 100
	// labelName is the label by which Daytona's CLI and SDKs find a sandbox by name.
	labelName        = "name"
	maxCreateTimeout = 24 * time.Hour
)

// Prepare implements [engine.Backend].
func (c *connection) Prepare(ctx context.Context, intent lease.Intent) (engine.PreparedCreate, error) {
	spec, err := c.checkIntent(ctx, intent)
	if err == nil {
		err = c.foundImages.Do(ctx, spec.Image, func() error { return c.checkImage(ctx, spec.Image) })
	}
	return engine.PreparedCreate{Send: func(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error) {
		return c.sendCreate(ctx, newCreateBody(spec, intent, metadata))
	}}, err
}

type createBody struct {
	createFields
	Name                 string            `json:"name"`
	Region               string            `json:"region_id,omitempty"`
	Labels               lease.Labels      `json:"labels"`
	Env                  map[string]string `json:"env,omitempty"`
	NetworkPolicy        networkRules      `json:"network_policy,omitzero"`
	LifecyclePolicy      lifecyclePolicy   `json:"lifecycle_policy"`
	CreateTimeoutSeconds int64             `json:"create_timeout_seconds"`
	// WaitSeconds is zero, so that the sandbox's ID is recorded as early as possible.
	WaitSeconds int64 `json:"wait_seconds"`
}

// lifecyclePolicy sets every timer and action: one that is omitted uses the Daytona project's default.
type lifecyclePolicy struct {
	TimeoutSeconds int64  `json:"timeout_seconds"`
	OnTimeout      action `json:"on_timeout"`
	IdleSeconds    int64  `json:"idle_expiry_seconds"`
	OnIdle         action `json:"on_idle_timeout,omitempty"`
	WakeOnRequest  bool   `json:"wake_on_request"`
}

func newCreateBody(spec Spec, intent lease.Intent, metadata lease.CreateMetadata) createBody {
	const neverIdle = -1
	policy := lifecyclePolicy{TimeoutSeconds: toSeconds(intent.TTL), OnTimeout: actionDelete, IdleSeconds: neverIdle}
	if idle, err := lease.ParseDuration(spec.IdleTimeout); err == nil {
		policy.IdleSeconds, policy.OnIdle = min(toSeconds(idle), math.MaxInt32), cmp.Or(spec.OnIdle, spec.defaultIdleAction())
	}
	return createBody{
		createFields: spec.createFields, Name: string(metadata.Address), Region: spec.Region, Labels: buildLabels(intent, metadata), Env: intent.Env(),
		NetworkPolicy: spec.networkRules(), LifecyclePolicy: policy,
		CreateTimeoutSeconds: toSeconds(min(intent.TTL, maxCreateTimeout)), // no sandbox boots after its deadline
	}
}

// toSeconds rounds up, and is at least the one second that the API requires.
func toSeconds(d time.Duration) int64 { return max(1, int64((d+time.Second-1)/time.Second)) }

// buildLabels omits the encoded intent if it exceeds maxLabels. An import then has only the fingerprint.
func buildLabels(intent lease.Intent, metadata lease.CreateMetadata) lease.Labels {
	labels := common.MergeLabels(intent, metadata)
	if _, isSet := labels[labelName]; !isSet {
		labels[labelName] = string(metadata.Address)
	}
	if len(labels) > maxLabels {
		maps.DeleteFunc(labels, func(key, _ string) bool { return strings.HasPrefix(key, lease.LabelIntent) })
	}
	return labels
}

// sendCreate uses the sandbox's name as the idempotency key. All attempts of a lease have that name, so a delayed
// duplicate of a refused request cannot add a second sandbox.
func (c *connection) sendCreate(ctx context.Context, body createBody) (lease.OperationID, error) {
	var created struct {
		ID string `json:"id"`
	}
	err := backend.SendOnce(ctx, func(ctx context.Context) error {
		_, err := c.do(ctx, common.Request{
			Method: http.MethodPost, Path: "/sandboxes", Header: http.Header{common.IdempotencyKey: {body.Name}}, Secrets: body.Env,
		}, body, &created)
		return err
	})
	if err == nil && !idPattern.MatchString(created.ID) {
		err = errors.New("the response has no sandbox ID")
	}
	if err == nil {
		return lease.OperationID(created.ID), nil
	}
	err = fmt.Errorf("creating the sandbox: %w", err)
	response, responded := errors.AsType[*apiError](err)
	if !responded || !backend.IsFinalResponse(response.status, response.Source == sourceAPI) {
		return "", err
	}
	// After a collision, a retry's preflight finds the sandbox that has the key once the search lists it.
	collided, rateLimited := response.Code == codeKeyReused, response.status == http.StatusTooManyRequests && response.Code != codeQuotaExceeded
	return "", common.NewCreateErrorResponse(err, collided || rateLimited, collided)
}
