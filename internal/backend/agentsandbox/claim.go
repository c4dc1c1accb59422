package agentsandbox

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/engine"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// A claim is the part of a SandboxClaim that a lease uses.
type claim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              claimSpec   `json:"spec"`
	Status            claimStatus `json:"status,omitzero"`
}

type claimSpec struct {
	WarmPoolRef struct {
		Name string `json:"name"`
	} `json:"warmPoolRef"`
	Lifecycle   *lifecycle   `json:"lifecycle,omitempty"`
	PodMetadata *podMetadata `json:"additionalPodMetadata,omitempty"`
	Env         []envVar     `json:"env,omitempty"`
}

type lifecycle struct {
	ShutdownTime   metav1.Time `json:"shutdownTime"`
	ShutdownPolicy string      `json:"shutdownPolicy"`
}

// newLifecycle encodes a zero deadline as null, which removes the field in a merge patch.
func newLifecycle(deadline time.Time) *lifecycle {
	// Under the other policies an expired claim is indistinguishable from one that never existed.
	return &lifecycle{ShutdownTime: metav1.NewTime(deadline), ShutdownPolicy: "Retain"}
}

type podMetadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type envVar struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type claimStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
	Sandbox    struct {
		Name   string   `json:"name"`
		PodIPs []string `json:"podIPs"`
	} `json:"sandbox"`
}

type outputs struct {
	ClaimUID    string `json:"claim_uid"`
	SandboxName string `json:"sandbox_name,omitempty"`
}

const (
	claimExpired = "ClaimExpired"
	podFailed    = "PodFailed"
)

// terminalReasons are the Ready condition reasons that are permanent. A missing pool or template is not among them: the
// claim proceeds as soon as it is created, perhaps later in the same apply.
var terminalReasons = []string{
	"InvalidMetadata", "EnvVarsInjectionRejected", "InvalidConfiguration", "VolumeClaimTemplatesError",
	"PodSucceeded", podFailed, claimExpired, "SandboxExpired", "SandboxSuspended",
}

// parseMetadata reads only the metadata, whose schema is independent of the rest of the claim.
func parseMetadata(object *unstructured.Unstructured) lease.Machine {
	uid := string(object.GetUID())
	return lease.Machine{
		Kind: Kind, Address: lease.Address(object.GetName()), Location: lease.Location(object.GetNamespace()),
		Labels:   readLabels(metav1.ObjectMeta{Labels: object.GetLabels(), Annotations: object.GetAnnotations()}),
		Identity: lease.Identity{claimUID: uid}, Started: true, NativeID: uid, Name: object.GetName(),
	}
}

func (c *client) newObservation(object *unstructured.Unstructured) (engine.Observation, error) {
	var observed claim
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &observed) != nil {
		return engine.Observation{}, fmt.Errorf("the claim %.80q does not match the schema of %s", object.GetName(), extensions)
	}
	m := parseMetadata(object)
	m.Outputs = lease.EncodeFields(outputs{ClaimUID: m.NativeID, SandboxName: observed.Status.Sandbox.Name})
	if ips := observed.Status.Sandbox.PodIPs; len(ips) > 0 {
		m.IPAddress = ips[0]
	}
	m.NativeExpiry, m.Deadline = true, observed.deadline()
	switch ready := observed.readyCondition(); {
	case observed.DeletionTimestamp != nil:
		// The controller ignores such a claim, so its status remains Ready.
		m.NotReadyReason, m.Terminal = "the claim is being deleted", true
	case ready == nil:
		m.NotReadyReason = "the controller has not reconciled the claim; check that it runs, with --extensions"
	case ready.Status == metav1.ConditionTrue:
		// The generation is ignored: controllers before v1.0.1 report the sandbox's, not the claim's.
		m.Ready = true
	case ready.ObservedGeneration < observed.Generation:
		m.NotReadyReason = "the controller has not reconciled the latest change to the claim"
	default:
		m.NotReadyReason = c.quote(ready.Reason+": "+ready.Message, observed.secrets())
		m.Terminal = slices.Contains(terminalReasons, ready.Reason) || conflictsWithTemplate(ready)
	}
	h := handle{client: c, meta: observed.ObjectMeta, warmPool: observed.Spec.WarmPoolRef.Name, expired: observed.isExpired(), secrets: observed.secrets()}
	if ready := observed.readyCondition(); ready != nil {
		h.readyReason = ready.Reason
	}
	return engine.NewObservation(m, h), nil
}

func (c claim) readyCondition() *metav1.Condition {
	return meta.FindStatusCondition(c.Status.Conditions, "Ready")
}

func (c claim) isExpired() bool {
	return c.readyCondition() != nil && c.readyCondition().Reason == claimExpired
}

// deadline returns the time, past or future, at which the controller terminates the sandbox. Zero means no deadline.
func (c claim) deadline() (expiry time.Time) {
	if c.Spec.Lifecycle != nil {
		expiry = c.Spec.Lifecycle.ShutdownTime.UTC()
	}
	// ttlSecondsAfterFinished, which a policy may add, expires a claim before its shutdownTime.
	if c.isExpired() && (expiry.IsZero() || expiry.After(c.readyCondition().LastTransitionTime.Time)) {
		return c.readyCondition().LastTransitionTime.UTC()
	}
	return expiry
}

// secrets are the claim's variables as stored in the cluster, whose messages may quote them.
func (c claim) secrets() lease.Secrets {
	secrets := lease.Secrets{}
	for _, variable := range c.Spec.Env {
		secrets[variable.Name] = variable.Value
	}
	return secrets
}
