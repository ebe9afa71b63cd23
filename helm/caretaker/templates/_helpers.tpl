{{/* After `helm upgrade --reuse-values`, a value that the earlier chart lacked is absent. Templates must allow for that. */}}

{{- define "caretaker.name" -}}
{{- $derived := ternary .Release.Name (printf "%s-caretaker" .Release.Name) (contains "caretaker" .Release.Name) -}}
{{- default $derived .Values.fullnameOverride | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "caretaker.selector" -}}
app.kubernetes.io/name: caretaker
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "caretaker.ownLabels" -}}
{{ include "caretaker.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{/* Takes the root and one object's labels. They win over commonLabels. The chart's own win over both, since selectors use them. */}}
{{- define "caretaker.labelsWith" -}}
{{- $root := index . 0 -}}
{{- $own := include "caretaker.ownLabels" $root | fromYaml -}}
{{- merge $own (default dict (index . 1)) (default dict $root.Values.commonLabels) | toYaml -}}
{{- end -}}

{{- define "caretaker.labels" -}}
{{ include "caretaker.labelsWith" (list . dict) }}
{{- end -}}

{{/* The metadata of a namespaced object that is named after the release. */}}
{{- define "caretaker.metadata" -}}
name: {{ include "caretaker.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "caretaker.labels" . | nindent 2 }}
{{- end -}}

{{- define "caretaker.scheme" -}}
{{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end -}}

{{- define "caretaker.podSecurityContext" -}}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- range $key, $value := default (dict "runAsUser" 65532 "runAsGroup" 65532) .Values.podSecurityContext -}}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $context $key $value }}{{ end -}}
{{- end -}}
{{- toJson $context -}}
{{- end -}}
