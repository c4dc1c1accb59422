package agentsandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// expansionEscaper escapes the sequences that the kubelet would expand in the value of a variable.
var expansionEscaper = strings.NewReplacer("$$", "$$$$", "$(", "$$(")

// Prepare checks the pool, and with it the CRDs, and the permissions that a release needs.
func (c *connection) Prepare(ctx context.Context, intent lease.Intent) (engine.PreparedCreate, error) {
	s, err := convertSpec(intent.Spec)
	if err != nil {
		return engine.PreparedCreate{}, err
	}
	if err := checkCreate(intent); err != nil {
		return engine.PreparedCreate{}, err
	}
	if err := c.runPreflight(ctx, string(s.Location()), s.WarmPool); err != nil {
		return engine.PreparedCreate{}, err
	}
	return engine.PreparedCreate{Send: func(ctx context.Context, metadata lease.CreateMetadata) (lease.OperationID, error) {
		return "", c.sendCreate(ctx, newClaim(s, intent, metadata))
	}}, nil
}

func newClaim(s spec, intent lease.Intent, metadata lease.CreateMetadata) claim {
	c := claim{TypeMeta: claims.typeMeta(), ObjectMeta: writeLabels(metadata.Labels, intent.Labels)}
	c.Name, c.Namespace, c.Spec.WarmPoolRef.Name = string(metadata.Address), string(s.Location()), s.WarmPool
	if !metadata.Deadline.IsZero() {
		c.Spec.Lifecycle = newLifecycle(metadata.Deadline)
	}
	if len(s.PodLabels)+len(s.PodAnnotations) > 0 {
		c.Spec.PodMetadata = &podMetadata{Labels: s.PodLabels, Annotations: s.PodAnnotations}
	}
	env := intent.Env()
	for _, name := range slices.Sorted(maps.Keys(env)) {
		c.Spec.Env = append(c.Spec.Env, envVar{Name: name, Value: expansionEscaper.Replace(env[name])})
	}
	return c
}

func (c *connection) sendCreate(ctx context.Context, desired claim) error {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&desired)
	if err != nil {
		return &lease.CreateFailure{Err: err}
	}
	var createErr error
	err = backend.SendOnce(ctx, func(ctx context.Context) error {
		// Without strict validation, a field that the CRD lacks, such as the deadline, is silently discarded.
		options := metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}
		if _, createErr = c.getResourceClient(claims, desired.Namespace).Create(ctx, &unstructured.Unstructured{Object: object}, options); createErr != nil {
			return c.classifyError(fmt.Sprintf("creating the claim %q", desired.Name), createErr, desired.secrets())
		}
		return nil
	})
	statusErr, ok := errors.AsType[*apierrors.StatusError](createErr)
	if !ok || !backend.IsFinalResponse(int(statusErr.ErrStatus.Code), isWebhookFailure(createErr)) {
		return err
	}
	err = c.confirmDenial(ctx, desired.Namespace, "create", err)
	// A Conflict means that creates raced to update a quota. A name in use is AlreadyExists.
	retryable := statusErr.ErrStatus.Code == http.StatusTooManyRequests || getAPIReason(createErr) == metav1.StatusReasonConflict
	collided := statusErr.ErrStatus.Code == http.StatusConflict && !retryable
	return &lease.CreateErrorResponse{Err: err, Retryable: retryable, RetryAfter: getRetryAfter(createErr), Collided: collided}
}
