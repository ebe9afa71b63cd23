# yaml-language-server: $schema=../schema/config.schema.json
# A cluster that runs Fission.
# Nothing here is armed. Read a reaper's candidates at /v1/reapers, then add `armed: true` to it.
x-functions: &functions
  # Fission's chart runs a function in the namespace of its Function: `defaultNamespace`, and each of
  # `additionalFissionNamespaces`. If you set the deprecated `functionNamespace`, name that one too.
  namespaces: [default]

reapers:
  # List every executor instance that is alive: what carries any other id is garbage.
  # An executor picks a new id at each start. The reaper then halts until you list that id.
  - name: earlier-executors
    rule:
      <<: *functions
      type: staleInstance
      instanceIds: [replace-with-the-live-id]
      podGrace: 6m

  # Reaps what was registered at /v1/idle-leases and is no longer touched.
  - name: idle-functions
    rule:
      <<: *functions
      type: idle

  - name: deleted-functions
    rule:
      <<: *functions
      type: missingParent
      kinds: [deployments, services, horizontalpodautoscalers]
      parent:
        kind: functions.fission.io
        nameLabel: functionName
        namespaceLabel: functionNamespace
      matchFor: 5m
      maxDeletions: 100
      undoFor: 1d # `caretaker restore` can bring them back for this long
