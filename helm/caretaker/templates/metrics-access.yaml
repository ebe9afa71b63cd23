{{- if (.Values.metrics).requireToken }}
{{- $name := printf "%s-metrics" (include "caretaker.name" .) }}
{{- $readers := default list .Values.rbac.metricsReaders }}
{{- if and .Values.serviceMonitor.enabled (not .Values.serviceMonitor.authorization) }}
{{- $readers = append $readers (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) }}
---
# Prometheus scrapes as this account, so that its own token, which can do far more, is never sent.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $name }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "caretaker.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- with $readers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "caretaker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
