apiVersion: v1
kind: Service
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "caretaker.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api, appProtocol: {{ include "caretaker.scheme" . }}}
