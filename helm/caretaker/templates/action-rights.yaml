{{- if .Values.rbac.create }}
{{- $name := include "caretaker.name" . }}
{{- $actions := default dict .Values.config.actions }}
{{- $users := default dict .Values.rbac.actionUsers }}
{{- range $action, $_ := $users }}
{{- if not (hasKey $actions $action) }}{{ fail (printf "rbac.actionUsers names %q, which is not under config.actions" $action) }}{{ end }}
{{- end }}
{{- $namespaces := list }}
{{- range $action, $definition := $actions }}
{{- with $definition.job }}{{ $namespaces = append $namespaces (default $.Release.Namespace .namespace) }}{{ end }}
---
# A Job on a node is root there, so no other role may use an action.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-use-{{ $action }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
rules:
  - apiGroups: [api.caretaker.internal]
    resources: [actions]
    resourceNames: [{{ quote $action }}]
    verbs: [use]
{{- with get $users $action }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-use-{{ $action }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-use-{{ $action }}}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
{{- range ternary list (uniq $namespaces) .Values.readOnly }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-actions
  namespace: {{ quote . }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-actions
  namespace: {{ quote . }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-actions}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
