{{- if .Values.rbac.create }}
{{- $name := include "caretaker.name" . }}
{{- range $role, $subjects := dict "viewer" .Values.rbac.viewers "operator" .Values.rbac.operators }}
---
# Neither role may bypass budgets: that takes `create` on drains/override. Neither may use an action.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
rules:
  - apiGroups: [api.caretaker.internal]
    resources: [drains, maintenances, cleanups, restores, reapers, nodes, idleleases, apps, status]
    verbs: [get, list{{ if eq $role "operator" }}, create, update, delete{{ end }}]
  - apiGroups: [api.caretaker.internal]
    resources: [triggers, blockers, history]
    verbs: [get, list]
  # It tells kubectl caretaker the service's namespace. The Role NAME-connect has the rest of what that needs.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [drains.caretaker.internal]
    verbs: [get]
  {{- if eq $role "operator" }}
  - apiGroups: [api.caretaker.internal]
    resources: [notifications]
    verbs: [create]
  {{- end }}
  # For kubectl.
  - apiGroups: [caretaker.internal]
    resources: [maintenances]
    verbs: [get, list, watch{{ if eq $role "operator" }}, create, update, patch, delete{{ end }}]
  - apiGroups: [caretaker.internal]
    resources: [reaperpolicies, clusterreaperpolicies]
    verbs: [get, list, watch]
{{- with $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-{{ $role }}}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
