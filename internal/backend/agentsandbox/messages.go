package agentsandbox

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file contains every error text that the backend recognises. Each only ends a wait early: with an
// unknown text, a create waits for the settle time, and a claim for the timeout.

// isWebhookFailure recognises the one 500 that is known to precede storage.
// Source: kubernetes/apiserver, pkg/util/webhook/error.go, ErrCallingWebhook.
func isWebhookFailure(err error) bool {
	status, _ := getAPIStatus(err)
	return strings.HasPrefix(status.Message, "Internal error occurred: failed calling webhook ")
}

// conflictsWithTemplate recognises a pod label or annotation to which the template assigns another
// value. Its reason is ReconcilerError, like that of transient faults.
// Source: kubernetes-sigs/agent-sandbox, extensions/controllers/sandboxclaim_controller.go, mergePodMetadata.
func conflictsWithTemplate(ready *metav1.Condition) bool {
	return strings.Contains(ready.Message, "metadata override conflict: ")
}
