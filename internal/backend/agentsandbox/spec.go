package agentsandbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/backend"
	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	defaultNamespace = "default"
	// maxPodMetadata bounds the pod's labels, and its annotations.
	maxPodMetadata = 256
	// safeToEvict is the only key in a reserved domain that the controller accepts from a claim.
	safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// A spec is the resource's agent_sandbox object.
type spec struct {
	Namespace      string            `json:"namespace,omitempty"`
	WarmPool       string            `json:"warm_pool"`
	Env            lease.Secrets     `json:"env,omitempty"`
	PodLabels      map[string]string `json:"pod_labels,omitempty"`
	PodAnnotations map[string]string `json:"pod_annotations,omitempty"`
}

func (spec) Kind() lease.Kind         { return Kind }
func (s spec) Secrets() lease.Secrets { return s.Env }

// Location never depends on the connection, so a lease is in the same namespace from every runner.
func (s spec) Location() lease.Location { return lease.Location(cmp.Or(s.Namespace, defaultNamespace)) }

func parseSpec(object json.RawMessage) (lease.Spec, error) {
	var s spec
	if err := backend.Decode(object, &s); err != nil {
		return nil, err
	}
	s.Namespace, s.WarmPool = normaliseObjectName(s.Namespace), normaliseObjectName(s.WarmPool)
	if s.Namespace == defaultNamespace {
		s.Namespace = ""
	}
	if err := checkNamespace(string(s.Location())); err != nil {
		return nil, err
	}
	if len(validation.IsDNS1123Subdomain(s.WarmPool)) > 0 {
		return nil, lease.NewAttributeError("warm_pool", "must be the name of a SandboxWarmPool: up to 253 letters, digits and inner - or ., not %.80q", s.WarmPool)
	}
	if err := checkPodLabels(s.PodLabels); err != nil {
		return nil, err
	}
	if err := checkPodKeys("pod_annotations", s.PodAnnotations, controllerDomain, "kubernetes.io/", "k8s.io/"); err != nil {
		return nil, err
	}
	return s, nil
}

// normaliseObjectName trims space and converts to lower case, as Kubernetes names require.
func normaliseObjectName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func checkNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return lease.NewAttributeError("namespace", "must be up to 63 letters, digits and inner -, not %.80q", name)
	}
	return nil
}

// checkPodLabels refuses labels that every controller rejects. The controller validates them only after the
// claim is created, when the lease ID is already retired.
func checkPodLabels(labels map[string]string) error {
	if err := checkPodKeys("pod_labels", labels, controllerDomain); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !strings.Contains(key, "/") {
			return lease.NewAttributeError("pod_labels", "has the key %q, which needs a domain that the controller allows, as in %q", key, "sandbox.users.io/"+key)
		}
		if len(validation.IsValidLabelValue(labels[key])) > 0 {
			return lease.NewAttributeError("pod_labels", "has a value under %q that is not up to 63 letters, digits and inner . _ -; pod_annotations accepts any text", key)
		}
	}
	return nil
}

func checkPodKeys(attribute string, entries map[string]string, reserved ...string) error {
	if len(entries) > maxPodMetadata {
		return lease.NewAttributeError(attribute, "has %d entries; the limit is %d", len(entries), maxPodMetadata)
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if len(validation.IsQualifiedName(key)) > 0 {
			return lease.NewAttributeError(attribute, "has the key %.80q: use a lower-case domain, a slash, and up to 63 letters, digits and inner . _ -", key)
		}
		if key != safeToEvict && slices.ContainsFunc(reserved, func(domain string) bool { return strings.Contains("."+key, "."+domain) }) {
			return lease.NewAttributeError(attribute, "has the key %q, whose domain is reserved for the system", key)
		}
	}
	return nil
}

func convertSpec(genericSpec lease.Spec) (spec, error) {
	s, ok := genericSpec.(spec)
	if !ok {
		return s, fmt.Errorf("the spec has kind %s, expected %s", genericSpec.Kind(), Kind)
	}
	return s, nil
}
