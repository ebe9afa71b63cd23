{{- $policies := include "caretaker.policies" . | fromJson }}
{{- /* They stay as long as the CRDs do, or a policy that is applied in between would run unchecked later. */ -}}
{{- if and .Values.crds.install $policies.admissionPolicy }}
{{- range .Files.Get "files/policy-admission.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $_ := set $object.metadata "labels" (include "caretaker.labels" $ | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- if .Values.rbac.create }}
---
# For a RoleBinding in a team's namespace. It grants no right on the objects that a rule deletes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "caretaker.name" . }}-team
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
    {{- if $policies.aggregateToEdit }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [api.caretaker.internal]
    resources: [cleanups]
    verbs: [get, list, create, update]
  - apiGroups: [api.caretaker.internal]
    resources: [reapers]
    verbs: [get, list, update]
  - apiGroups: [caretaker.internal]
    resources: [reaperpolicies]
    verbs: [get, list, watch, create, update, patch, delete]
---
# A role of its own, because the history names what was deleted of every kind, Secrets included.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "caretaker.name" . }}-team-history
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
    {{- if $policies.aggregateToEdit }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [api.caretaker.internal]
    resources: [history]
    verbs: [list]
  - apiGroups: [api.caretaker.internal]
    resources: [restores]
    verbs: [get, list, create, update]
{{- end }}
