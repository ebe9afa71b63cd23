# yaml-language-server: $schema=../schema/config.schema.json
# A cluster whose machines are on Azure. It needs the extra `azure`.
# Nothing here is armed. Read a reaper's candidates at /v1/reapers, then add `armed: true` to it.
cloud:
  provider: azure
  clusterId: prod  # only what is tagged caretaker-cluster=prod is removed
  subscriptionId: 00000000-0000-0000-0000-000000000000

reapers:
  - name: orphan-machines
    rule:
      type: orphanInstances
      maxDeletions: 10

  - name: terminated-nodes
    rule:
      type: terminatedNodes

  # Everything in a group goes with it.
  - name: orphan-groups
    rule:
      type: orphanResourceGroups
      namePattern: prod-node-.+
      minAge: 1h
      maxDeletions: 5
