# Reaps Agent Sandbox leases from inside their cluster. Replace `agents` with your namespace, and
# apply examples/agent-sandbox/role.yaml first. For another backend, add it to --backend, and its
# variables to the Secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: crabbox-reap
  namespace: agents
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: crabbox-reap
  namespace: agents
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: crabbox
subjects:
  - kind: ServiceAccount
    name: crabbox-reap
    namespace: agents
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: crabbox-reap
  namespace: agents
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run is the retry, and resumes whatever this one began.
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: crabbox-reap
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: reap
              # Build it with: make image IMAGE=registry.example/terraform-provider-crabbox:1
              image: registry.example/terraform-provider-crabbox:1
              args: [reap, --yes, --strict, --backend, agent_sandbox]
              envFrom:
                # CRABBOX_LEDGER, a postgres:// URL, and PGPASSWORD.
                - secretRef:
                    name: crabbox-reap
              resources:
                requests:
                  cpu: 50m
                  memory: 64Mi
                limits:
                  memory: 256Mi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
