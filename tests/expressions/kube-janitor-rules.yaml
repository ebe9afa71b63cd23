# Each way in which kube-janitor's manual uses a rule, and rules that stand in one another's way.
rules:
  - id: pinned
    resources: [deployments, configmaps]
    jmespath: metadata.labels.pinned
    ttl: forever
  - id: pull-requests
    resources: [deployments]
    jmespath: "starts_with(metadata.name, 'pr-')"
    ttl: 4h
  - id: scaled-up
    resources: [statefulsets]
    jmespath: spec.replicas
    ttl: 2w
  - id: no-application
    resources:
      - deployments
      - statefulsets
    jmespath: "!(spec.template.metadata.labels.application) && metadata.creationTimestamp > '2019-04-01'"
    ttl: 1h
  - id: scratch
    resources: ["*"]
    jmespath: "metadata.labels.purpose == 'scratch'"
    ttl: 2h
  - id: unused-claims
    resources: [persistentvolumeclaims]
    jmespath: "_context.pvc_is_not_mounted && _context.pvc_is_not_referenced"
    ttl: 150m
