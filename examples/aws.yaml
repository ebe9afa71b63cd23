# yaml-language-server: $schema=../schema/config.schema.json
# A cluster on EC2. docs/using/cloud-aws.md has the tags and the IAM policy.
# Nothing here is armed. Read a reaper's candidates at /v1/reapers, then add `armed: true` to it.
cloud:
  provider: aws
  clusterId: ci-east
  region: us-east-1

reapers:
  - name: orphan-instances
    rule:
      type: orphanInstances
      minAge: 30m
      maxDeletions: 10

  - name: terminated-nodes
    rule:
      type: terminatedNodes

  - name: dangling-routes
    rule:
      type: danglingRoutes

  - name: idle-hosts
    rule:
      type: idleDedicatedHosts

  # Families named ci-east_<namespace>_<pod>. No other cluster may use this prefix.
  - name: old-task-definitions
    rule:
      type: oldTaskDefinitions
      familyPrefix: ci-east
