# The defaults of the chart at version 0.1.0, which `helm upgrade --reuse-values` keeps.
image:
  repository: caretaker
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
fullnameOverride: ""
ipv6: false

readOnly: false

config:
  reapers: []
  apps:
    enabled: true
    includeSecrets: false

drains:
  surge: true
  disableEviction: true

cleanups:
  rules: [finishedPods, finishedJobs, stuckPods, oldReplicaSets]
  kinds: []
  readKinds: []
  idleKinds: [deployments, services, horizontalpodautoscalers, pods]

externalApps:
  enabled: false

rbac:
  create: true
  extraRules: []
  viewers: []
  operators: []

serviceAccount:
  annotations: {}

crds:
  install: true

service:
  type: ClusterIP
  port: 8080
  annotations: {}

tls:
  secretName: ""

networkPolicy:
  enabled: false
  from: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  tlsConfig: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}

env: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
