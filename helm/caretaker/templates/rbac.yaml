{{- $name := include "caretaker.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- if .Values.rbac.create }}
{{- $needs := include "caretaker.needs" . | fromJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- include "caretaker.rules" (list . $needs.read (list "get" "list" "watch") "") }}
  {{- with .Values.cleanups.readGroups }}
  - apiGroups: {{ toJson . }}
    resources: ["*"]
    verbs: [list]
  {{- end }}
  - apiGroups: [caretaker.internal]
    resources: [maintenances, drains, reapers]  # the last two, to notice one that a person has applied
    verbs: [get, list, watch]
  {{- if not .Values.readOnly }}
  - apiGroups: [caretaker.internal]
    resources: [maintenances]
    verbs: [create, patch, delete]
  - apiGroups: [caretaker.internal]
    resources: [maintenances/status]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [maintenances.caretaker.internal]
    verbs: [get]
  # The admission policy tells the service from an author by this right.
  - apiGroups: [api.caretaker.internal]
    resources: [controller]
    verbs: [execute]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  {{- range $verb := list "create" "patch" "delete" }}
  {{- include "caretaker.rules" (list $ (default list (get $needs $verb)) (list $verb) "") }}
  {{- end }}
  {{- include "caretaker.rules" (list . (default list $needs.scale) (list "patch") "/scale") }}
  {{- if $needs.keepVolumes }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch]
  {{- end }}
  {{- if dig "impersonate" false (default dict .Values.restores) }}
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  # A caller's UID and extra fields. RBAC has no pattern for userextras/KEY.
  - apiGroups: [authentication.k8s.io]
    resources: ["*"]
    verbs: [impersonate]
  {{- end }}
  {{- end }}
  {{- include "caretaker.policyRules" . }}
  {{- range .Values.rbac.extraRules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
rules:
  - apiGroups: [caretaker.internal]
    resources: [drains, cleanups, reapers, idleleases, registeredapps, apphistories, restores{{ if .Values.config.notify }}, outboxes{{ end }}]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [caretaker]
    verbs: [get, list, watch, patch]
  {{- if include "caretaker.historyInSecrets" . }}
  - apiGroups: [""]
    resources: [secrets]  # the history's store
    verbs: [get, list{{ if not .Values.readOnly }}, create, update, delete{{ end }}]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
