{{- if and .Values.rbac.create (dig "portForward" true .Values.rbac) }}
{{- $name := printf "%s-connect" (include "caretaker.name" .) }}
# What `kubectl caretaker` needs to reach the service. In the callers' ClusterRoles, it would reach every pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- with concat (default list .Values.rbac.viewers) (default list .Values.rbac.operators) | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
