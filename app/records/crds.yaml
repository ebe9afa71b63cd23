# The one source of Caretaker's CRDs. Only the service writes these objects and it checks them itself,
# so the schemas are open: a newer release can add fields before its CRDs are upgraded.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drains.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: drains, singular: drain, kind: Drain, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: First node, type: string, jsonPath: ".status.nodes[0].name"}
        - {name: Done, type: integer, jsonPath: .status.progress.done}
        - {name: Total, type: integer, jsonPath: .status.progress.total}
        - {name: Blocked by, type: string, jsonPath: ".status.blockers[0].reason"}
        - {name: Requested by, type: string, jsonPath: .spec.requestedBy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cleanups.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: cleanups, singular: cleanup, kind: Cleanup, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Rule, type: string, jsonPath: .spec.rule.type}
        - {name: Dry run, type: boolean, jsonPath: .spec.dryRun}
        - {name: Done, type: integer, jsonPath: .status.progress.done}
        - {name: Total, type: integer, jsonPath: .status.progress.total}
        - {name: Requested by, type: string, jsonPath: .spec.requestedBy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: idleleases.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: idleleases, singular: idlelease, kind: IdleLease, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Action, type: string, jsonPath: .spec.action}
        - {name: Expires, type: string, jsonPath: .status.expiresAt}
        - {name: Claimed, type: date, jsonPath: .status.claimedAt}
        - {name: Registered by, type: string, jsonPath: .spec.registeredBy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reapers.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: reapers, singular: reaper, kind: Reaper, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Paused by, type: string, jsonPath: .spec.pausedBy}
        - {name: Deleted, type: integer, jsonPath: .status.deleted}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: registeredapps.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: registeredapps, singular: registeredapp, kind: RegisteredApp, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Tenant, type: string, jsonPath: .spec.tenant}
        - {name: App, type: string, jsonPath: .spec.id}
        - {name: Alias, type: string, jsonPath: .spec.alias}
        - {name: External port, type: integer, jsonPath: .spec.external.port}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apphistories.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: apphistories, singular: apphistory, kind: AppHistory, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Tenant, type: string, jsonPath: .spec.tenant}
        - {name: App, type: string, jsonPath: .spec.id}
        - {name: Last incident, type: string, jsonPath: ".status.incidents[0].reason"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: restores.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: restores, singular: restore, kind: Restore, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Dry run, type: boolean, jsonPath: .spec.dryRun}
        - {name: Done, type: integer, jsonPath: .status.progress.done}
        - {name: Total, type: integer, jsonPath: .status.progress.total}
        - {name: Requested by, type: string, jsonPath: .spec.requestedBy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: outboxes.caretaker.internal
spec:
  group: caretaker.internal
  scope: Namespaced
  names: {plural: outboxes, singular: outbox, kind: Outbox, categories: [caretaker]}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
      additionalPrinterColumns:
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
