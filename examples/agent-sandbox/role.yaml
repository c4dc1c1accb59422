# Everything the agent_sandbox backend needs. Replace `agents`, in both places, with your
# namespace, and give the Role to the user or service account with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: crabbox
  namespace: agents
rules:
  # A lease is one claim. `patch` moves the deadline of a crabbox_lease.
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxclaims]
    verbs: [get, list, create, patch, delete]
  # The pool is checked before a create, and its template before a replacement.
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxwarmpools, sandboxtemplates]
    verbs: [get]
  # The namespace's UID tells this cluster from any other.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [agents]
    verbs: [get]
  # A release names any sandbox or volume claim that outlives the claim.
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  # A release is confirmed by the absence of the claim's pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only for `exec`, `cp`, `port-forward` and `wait_for`. It lets the user into every pod of the namespace.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
