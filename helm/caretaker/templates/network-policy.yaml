{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "caretaker.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api}]
      from: {{ default (list (dict "podSelector" dict)) .Values.networkPolicy.from | toJson }}
{{- end }}
