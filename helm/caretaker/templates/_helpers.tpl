{{- define "caretaker.name" -}}
{{- $derived := ternary .Release.Name (printf "%s-caretaker" .Release.Name) (contains "caretaker" .Release.Name) -}}
{{- default $derived .Values.fullnameOverride | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "caretaker.selector" -}}
app.kubernetes.io/name: caretaker
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "caretaker.labels" -}}
{{ include "caretaker.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{/* The metadata of a namespaced object that is named after the release. Labels come last, so more can follow. */}}
{{- define "caretaker.metadata" -}}
name: {{ include "caretaker.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "caretaker.labels" . | nindent 2 }}
{{- end -}}

{{- define "caretaker.scheme" -}}
{{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end -}}
