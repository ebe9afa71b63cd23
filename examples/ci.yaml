# yaml-language-server: $schema=../schema/config.schema.json
# A cluster that runs builds and preview environments.
# Nothing here is armed. Read a reaper's candidates at /v1/reapers, then add `armed: true` to it.
reapers:
  - name: finished-ci-pods
    rule:
      type: finishedPods
      namespaces: [ci, "ci-*"]
      olderThan: 1h
      maxDeletions: 5000

  - name: finished-ci-jobs
    every: 10m
    rule:
      type: finishedJobs
      namespaces: [ci, "ci-*"]
      olderThan: 1d
      keepLast: 3
      undoFor: 1d

  # Only what carries a marker such as caretaker.internal/ttl or janitor/ttl expires.
  - name: expired-previews
    rule:
      type: ttl
      namespaces: ["preview-*"]
      kinds: [namespaces, deployments, services, configmaps]
      formats: [caretaker, kubeJanitor]
      maxDeletions: 50
      undoFor: 7d  # to save a whole Namespace, the chart needs cleanups.readGroups: ["*"]

  - name: old-revisions
    every: 1h
    rule:
      type: oldReplicaSets
      namespaces: ["preview-*"]

  - name: stuck-builds
    rule:
      type: stuckPods
      namespaces: [ci, "ci-*"]
      selector: "!debug"
      creationTimeout: 10m
