{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "caretaker.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict) (default dict .Values.serviceMonitor.labels) (include "caretaker.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "caretaker.selector" . | nindent 6 }}
  endpoints:
    - port: api
      scheme: {{ include "caretaker.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      {{- if .Values.serviceMonitor.authorization }}
      authorization: {{ toJson .Values.serviceMonitor.authorization }}
      {{- else if (.Values.metrics).requireToken }}
      authorization:
        credentials: {name: {{ include "caretaker.name" . }}-metrics, key: token}
      {{- end }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "caretaker.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (dict) (default dict .Values.alerts.labels) (include "caretaker.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- $spec := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- with $runbook := .Values.alerts.runbookUrl }}
  {{- range $group := $spec.groups }}
  {{- range $group.rules }}
  {{- $_ := set .annotations "runbook_url" (printf "%s#%s" $runbook (lower .alert)) }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "caretaker.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "caretaker.labelsWith" (list . .Values.dashboard.labels) | nindent 4 }}
data:
  caretaker.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
