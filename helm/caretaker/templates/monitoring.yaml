{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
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
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "caretaker.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "caretaker.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  caretaker.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
