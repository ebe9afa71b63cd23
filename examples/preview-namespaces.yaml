# yaml-language-server: $schema=../schema/config.schema.json
# A namespace for each pull request.
# Nothing here is armed. Preview with `caretaker cleanup --reaper NAME`, then add `armed: true`.
reapers:
  # Three days after the last deployment, unless the namespace has a caretaker.internal/ttl of its own.
  # Have the pipeline run: kubectl annotate --overwrite ns NAME example.com/deployed-at=$(date -u +%FT%TZ)
  - name: idle-previews
    rule:
      type: ttl
      namespaces: ["preview-*"]
      kinds: [namespaces]
      defaultTtl: 3d
      countFrom: example.com/deployed-at
      warnBefore: 1d
      maxDeletions: 50

  # An hour after the pipeline has noted that the pull request was closed.
  - name: closed-previews
    rule:
      type: expression
      namespaces: ["preview-*"]
      kinds: [namespaces]
      where: object.metadata.?annotations[?'example.com/closed-at'].hasValue()
      ageFrom: timestamp(object.metadata.annotations['example.com/closed-at'])
      olderThan: 1h
      maxDeletions: 50
