apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "caretaker.selector" . | nindent 6 }}
