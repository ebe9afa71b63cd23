{{- if (.Values.ingress).enabled }}
{{- $ingress := .Values.ingress }}
{{- if not $ingress.hosts }}{{ fail "ingress.hosts: name at least one host" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tls }}
  tls: {{ toJson . }}
  {{- end }}
  rules:
    {{- range $ingress.hosts }}
    - http:
        paths:
          {{- range default (list (dict "path" "/")) .paths }}
          - path: {{ quote .path }}
            pathType: {{ default "Prefix" .pathType }}
            backend:
              service: {name: {{ include "caretaker.name" $ }}, port: {name: api}}
          {{- end }}
      {{- with .host }}
      host: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
