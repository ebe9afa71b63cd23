# yaml-language-server: $schema=../schema/config.schema.json
# A cluster that runs Rainbond, where each component is an app and each team's namespace a tenant.
apps:
  idLabel: service_id
  versionLabel: version
  selector: creater_id # Rainbond's own spelling
  probeNetworks: [] # the networks of external apps, such as 10.20.0.0/16

# Nothing here is armed. Register every app, read the candidates at /v1/reapers, then add `armed: true`.
reapers:
  - name: unregistered-apps
    rule:
      type: unregisteredApps
      namespaces: ["*"]
      selector: creater_id
      matchFor: 10m
      undoFor: 7d # `caretaker restore` can bring an app back for this long
      includeSecrets: true # needs the right to list Secrets cluster-wide
