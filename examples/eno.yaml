# yaml-language-server: $schema=../schema/config.schema.json
# A cluster that runs Azure's eno. Name the namespace in which its synthesizer pods run.
# Nothing here is armed. Read a reaper's candidates at /v1/reapers, then add `armed: true` to it.
reapers:
  - name: synthesizer-pods
    rule:
      type: enoSynthesis
      namespaces: [eno-system]
      creationTimeout: 3s
      compareImages: true # false where an admission webhook rewrites images
