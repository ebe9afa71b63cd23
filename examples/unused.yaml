# yaml-language-server: $schema=../schema/config.schema.json
# ConfigMaps, Secrets and claims that nothing refers to. docs/using/unused.md says what counts as a reference.
# Nothing here is armed. Read a reaper's candidates at /v1/reapers, then add `armed: true` to it.
reapers:
  - name: unused-configuration
    rule:
      type: unused
      namespaces: ["team-*"]
      kinds: [configmaps, secrets]
      # These reports name every object that they checked, which would keep them all.
      ignoreKinds: [wgpolicyk8s.io]

  # A claim holds data, so these wait longer and go more slowly.
  - name: unused-claims
    every: 1h
    rule:
      type: unused
      namespaces: ["preview-*"]
      kinds: [persistentvolumeclaims]
      minAge: 30d
      warnBefore: 14d
      maxDeletionsPerHour: 10
