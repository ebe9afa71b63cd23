image:
  # Build it from the Dockerfile, push it to your registry, and name it here.
  repository: caretaker
  tag: ""  # the chart's appVersion by default
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
fullnameOverride: ""
commonLabels: {}  # on every object and pod, and in no selector
ipv6: false  # listen on IPv6 too, which a cluster whose pods have an IPv6 address first needs

# Plans, previews and reads only. The service then gets no right to change anything but its own records.
readOnly: false

# Where people reach the service, such as https://caretaker.example.com. Notifications link to the console there.
publicUrl: ""
# What the console calls this cluster, such as on the button that deletes.
clusterName: ""

# The configuration file (docs/running/configuration.md). The service's rights follow from what it names.
config:
  reapers: []
  apps:
    enabled: true
    includeSecrets: false
  # notify: []  # docs/running/notifications.md; give its addresses and secrets through env or envFrom
  # history:  # docs/running/history-store.md
  #   enabled: true
  #   store: cluster  # which gives the service the right to all Secrets of its own namespace

drains:
  surge: true  # the right to scale Deployments and change their autoscalers
  restoreFieldManagers: true  # with surge: the right to patch Deployments, to give spec.replicas back to its owner
  disableEviction: true  # the right to delete pods, which deadlines need too; callers still need drains/override

maintenances:
  # Installed with the CRDs. Without it, an applied Maintenance may neither use an action nor bypass budgets.
  admissionPolicy: true

# What cleanups on request may do, beyond the rules of the configured reapers.
cleanups:
  rules: [finishedPods, finishedJobs, stuckPods, oldReplicaSets]
  kinds: []  # for expression, ttl and missingParent: built-in kinds, or plural.group
  readKinds: []  # only read: missingParent's parents, idle leases' environments, and kinds that protect their owners
  readGroups: []  # API groups whose kinds may all be listed, for the rule unused and for undoFor; "*" includes Secrets
  idleKinds: [deployments, services, horizontalpodautoscalers, pods]  # granted only with the rule idle

# Taking deletions back (docs/using/undo.md).
restores:
  # The right to impersonate anyone, so that a restore creates objects as its caller. Restores are off without it.
  # Whoever controls the service's pods, token or Restore records can then act as a cluster administrator.
  impersonate: false
  # The right to patch PersistentVolumes, so that a deleted claim's data lasts as long as its undo. By default it comes
  # with impersonate, with the right to delete claims or Namespaces, and with a rule in these values that has an undo.
  keepVolumes: null

# ReaperPolicy and ClusterReaperPolicy (docs/using/policies.md).
policies:
  enabled: true
  kinds: null  # all that policies may delete: built-in kinds, or plural.group. By default, what `cleanups` may delete
  patchKinds: []  # those that they may also annotate, which warnBefore and staleInstance need
  rules: []  # the right to read what these rules look at, beyond those of cleanups.rules
  readKinds: []  # more to read, such as missingParent's parents
  # Installed with the CRDs. Without it, whoever may write a policy can use any ServiceAccount of its namespace.
  admissionPolicy: true
  aggregateToEdit: false  # give the roles NAME-team and NAME-team-history to everyone who has Kubernetes' role edit or admin

externalApps:
  enabled: false  # the right to write Services and EndpointSlices in every namespace

rbac:
  create: true
  extraRules: []
  # Subjects to bind to the roles NAME-viewer and NAME-operator, cluster-wide.
  viewers: []
  operators: []
  portForward: true  # viewers and operators may port-forward in this namespace, as kubectl caretaker does
  actionUsers: {}  # the same for NAME-use-ACTION, by action: {reboot: [{kind: Group, name: platform}]}
  metricsReaders: []  # the same for NAME-metrics, which exists with metrics.requireToken

serviceAccount:
  annotations: {}  # such as the cloud role to assume

crds:
  install: true  # upgraded with the release, and kept when it is uninstalled

service:
  type: ClusterIP
  port: 8080
  annotations: {}

tls:
  secretName: ""  # a kubernetes.io/tls Secret; with one, the service speaks only HTTPS

ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts: []  # such as [{host: caretaker.example.com, paths: [{path: /, pathType: Prefix}]}]; paths is optional
  tls: []  # such as [{secretName: caretaker-ingress, hosts: [caretaker.example.com]}]

networkPolicy:
  enabled: false
  from: []  # who may call it; with none, only pods of its own namespace

metrics:
  requireToken: false  # /metrics then needs a token that may get the URL /metrics
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  tlsConfig: {}
  authorization: {}  # a token of your own; by default, metrics.requireToken makes one that can only read metrics
alerts:
  enabled: false
  labels: {}
  runbookUrl: ""  # where you publish docs/running/runbook.md; each alert links to its section there
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# docs/running/performance.md says how to size these.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 512Mi}

env: []  # more settings (docs/running/settings.md), or cloud credentials
envFrom: []  # the same, from ConfigMaps or Secrets
extraVolumes: []
extraVolumeMounts: []
podSecurityContext:  # set runAsUser and runAsGroup to null where the platform assigns them
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}  # replaces the soft anti-affinity
topologySpreadConstraints: []  # one without a labelSelector selects this release's pods
