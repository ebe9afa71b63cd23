# yaml-language-server: $schema=../schema/config.schema.json
# Finished Argo Workflows. A Workflow's pods go with it.
# To save all that one owns for an undo, Caretaker needs the chart value `cleanups.readGroups: ["*"]`.
# Nothing here is armed. Preview with `caretaker cleanup --reaper NAME`, then add `armed: true`.
reapers:
  # The last three of each template stay, and so does what Argo has yet to archive.
  - name: succeeded-workflows
    rule:
      type: expression
      namespaces: [argo]
      kinds: [workflows.argoproj.io]
      where: >-
        object.?status.?phase.orValue('') == 'Succeeded' &&
        object.metadata.?labels[?'workflows.argoproj.io/workflow-archiving-status'].orValue('') != 'Pending'
      ageFrom: timestamp(object.status.finishedAt)
      olderThan: 1d
      keepLast: 3
      groupBy: object.spec.?workflowTemplateRef.?name.orValue('')

  - name: failed-workflows
    rule:
      type: expression
      namespaces: [argo]
      kinds: [workflows.argoproj.io]
      where: >-
        object.?status.?phase.orValue('') in ['Failed', 'Error'] &&
        object.metadata.?labels[?'workflows.argoproj.io/workflow-archiving-status'].orValue('') != 'Pending'
      ageFrom: timestamp(object.status.finishedAt)
      olderThan: 7d
