# A team's own policy, for `kubectl apply`. It removes the Jobs of the namespace ci a day after they finish.
# It is not armed. Read its candidates with `kubectl get reaperpolicy old-runs -n ci -o yaml`, then add `armed: true`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: janitor, namespace: ci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: janitor, namespace: ci}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, delete]
  # Only so that the policy can name a protected pod that keeps its Job.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: janitor, namespace: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: janitor}
subjects:
  - {kind: ServiceAccount, name: janitor, namespace: ci}
---
apiVersion: caretaker.internal/v1
kind: ReaperPolicy
metadata: {name: old-runs, namespace: ci}
spec:
  serviceAccountName: janitor
  rule:
    type: finishedJobs
    olderThan: 1d
