{{/* The value `policies` as JSON. Values that are reused from an earlier release lack it, and get these defaults. */}}
{{- define "caretaker.policies" -}}
{{- /* By default policies may delete what cleanups on request may, so they bring no right that those values withhold. */ -}}
{{- $kinds := default list .Values.cleanups.kinds -}}
{{- $table := .Files.Get "files/rule-rights.yaml" | fromYaml -}}
{{- range $type := .Values.cleanups.rules }}{{ range get $table $type }}{{ if eq .verb "delete" -}}
  {{- $kinds = concat $kinds (include "caretaker.granted" (list . (dict "includeSecrets" false)) | fromJsonArray) -}}
{{- end }}{{ end }}{{ end -}}
{{- $policies := dict "enabled" true "admissionPolicy" true "aggregateToEdit" false "kinds" $kinds "patchKinds" list "readKinds" list "rules" list -}}
{{- range $key, $value := default dict .Values.policies }}{{ if not (kindIs "invalid" $value) }}{{ $_ := set $policies $key $value }}{{ end }}{{ end -}}
{{- if not $policies.enabled -}}
  {{- range list "kinds" "patchKinds" "readKinds" "rules" }}{{ $_ := set $policies . list }}{{ end -}}
{{- end -}}
{{- toJson $policies -}}
{{- end -}}

{{/* The service's rules for the policies themselves. Those for the kinds that they touch are in caretaker.needs. */}}
{{- define "caretaker.policyRules" -}}
{{- if (include "caretaker.policies" . | fromJson).enabled }}
  - apiGroups: [caretaker.internal]
    resources: [reaperpolicies, clusterreaperpolicies]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [reaperpolicies.caretaker.internal, clusterreaperpolicies.caretaker.internal]
    verbs: [get]
  {{- if not .Values.readOnly }}
  - apiGroups: [caretaker.internal]
    resources: [reaperpolicies/status, clusterreaperpolicies/status]
    verbs: [patch]
  {{- end }}
{{- end }}
{{- end -}}

{{- define "caretaker.policyEnv" -}}
{{- $policies := include "caretaker.policies" . | fromJson -}}
{{- $kinds := list -}}
{{- range $policies.kinds }}{{ $kinds = append $kinds (include "caretaker.resource" (list $ .)) }}{{ end -}}
- {name: CARETAKER_POLICY_KINDS, value: {{ uniq $kinds | join "," | default "none" | quote }}}
- {name: CARETAKER_CHECK_POLICY_AUTHORS, value: {{ quote $policies.admissionPolicy }}}
{{- end -}}
