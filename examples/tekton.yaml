# yaml-language-server: $schema=../schema/config.schema.json
# Finished Tekton runs. A PipelineRun's TaskRuns, pods and claims go with it.
# They have no undo, because a restore skips a finished run, which would run again.
# Nothing here is armed. Preview with `caretaker cleanup --reaper NAME`, then add `armed: true`.
reapers:
  # The last five of each Pipeline stay.
  - name: finished-pipeline-runs
    rule:
      type: expression
      namespaces: [ci]
      kinds: [pipelineruns.tekton.dev]
      where: object.?status.?conditions.orValue([]).exists(c, c.type == 'Succeeded' && c.status in ['True', 'False'])
      ageFrom: timestamp(object.status.completionTime)
      olderThan: 3d
      undoFor: 0
      keepLast: 5
      groupBy: object.metadata.?labels[?'tekton.dev/pipeline'].orValue('')

  # Only those that have no owner, such as a PipelineRun.
  - name: finished-task-runs
    rule:
      type: expression
      namespaces: [ci]
      kinds: [taskruns.tekton.dev]
      where: >-
        !has(object.metadata.ownerReferences) &&
        object.?status.?conditions.orValue([]).exists(c, c.type == 'Succeeded' && c.status in ['True', 'False'])
      ageFrom: timestamp(object.status.completionTime)
      olderThan: 3d
      undoFor: 0
