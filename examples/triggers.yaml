# yaml-language-server: $schema=../schema/config.schema.json
# Empty nodes that are faulty or about to be reclaimed. docs/using/spot-interruptions.md explains it.
# Nothing here is armed. Read a trigger's matches at /v1/triggers, then add `armed: true` to it.
triggers:
  - name: kernel-deadlock
    when: {condition: KernelDeadlock, for: 5m} # set by node-problem-detector
    maxNodes: 1
    maintenance: {action: none}
  - name: spot
    when: {taint: aws-node-termination-handler/spot-itn}
    maxNodes: 50
    maintenance:
      action: none
      # The machine goes in two minutes, and takes bare pods and emptyDir data with it in any case.
      drain: {deadline: 110s, force: true, deleteEmptyDirData: true}
