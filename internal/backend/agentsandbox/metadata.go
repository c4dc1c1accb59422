package agentsandbox

import (
	"encoding/json"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

const (
	crabboxDomain    = "crabbox.dev/"
	controllerDomain = "agents.x-k8s.io/"
	leaseIDLabel     = crabboxDomain + "lease-id"
	// overflowAnnotation stores, as JSON, the user's labels that Kubernetes would refuse.
	overflowAnnotation = crabboxDomain + "labels"
	providerName       = "agent-sandbox"
)

// selectableLabels are the parts of the create metadata that are labels: Crabbox's own, and the name. The rest are annotations.
var selectableLabels = map[string]string{
	lease.LabelLease:    leaseIDLabel,
	lease.LabelName:     crabboxDomain + "tf-name",
	lease.LabelSlug:     crabboxDomain + "slug",
	lease.LabelProvider: crabboxDomain + "provider",
}

// writeLabels returns the object metadata that contains the lease's labels and the user's.
func writeLabels(leaseLabels, userLabels lease.Labels) metav1.ObjectMeta {
	meta := metav1.ObjectMeta{
		Labels:      map[string]string{selectableLabels[lease.LabelProvider]: providerName},
		Annotations: map[string]string{},
	}
	for key, value := range leaseLabels {
		if label, ok := selectableLabels[key]; ok {
			meta.Labels[label] = value
		} else {
			meta.Annotations[crabboxDomain+strings.ReplaceAll(key, "_", "-")] = value
		}
	}
	overflow := lease.Labels{}
	for key, value := range userLabels {
		if len(validation.IsQualifiedName(key)) == 0 && len(validation.IsValidLabelValue(value)) == 0 {
			meta.Labels[key] = value
		} else {
			overflow[key] = value
		}
	}
	if len(overflow) > 0 {
		text, _ := json.Marshal(overflow) // a map of strings always encodes
		meta.Annotations[overflowAnnotation] = string(text)
	}
	return meta
}

// readLabels is the inverse of writeLabels. Each part of a marker is read from one key only.
func readLabels(meta metav1.ObjectMeta) lease.Labels {
	var overflow lease.Labels
	_ = json.Unmarshal([]byte(meta.Annotations[overflowAnnotation]), &overflow) // absent or corrupt means no overflow labels
	labels := lease.Labels{}
	maps.Copy(labels, overflow)
	maps.Copy(labels, meta.Labels)
	maps.DeleteFunc(labels, func(key, value string) bool { return lease.Labels{key: value}.Validate() != nil })

	for annotation, value := range meta.Annotations {
		name, hasDomain := strings.CutPrefix(annotation, crabboxDomain)
		key := strings.ReplaceAll(name, "-", "_")
		if hasDomain && annotation != overflowAnnotation && selectableLabels[key] == "" && !strings.Contains(name, "_") {
			labels[key] = value
		}
	}
	for key, label := range selectableLabels {
		if value, ok := meta.Labels[label]; ok {
			labels[key] = value
		}
	}
	return labels
}
