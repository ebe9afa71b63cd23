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
---
# Generated by `make openapi` from app/maintenance/crd.py. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: maintenances.caretaker.internal}
spec:
  group: caretaker.internal
  scope: Cluster
  names:
    plural: maintenances
    singular: maintenance
    kind: Maintenance
    categories: [caretaker]
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Takes nodes out of service a few at a time, acts on each, and puts it back.
        required: [spec]
        x-kubernetes-validations:
        - {rule: '!self.metadata.name.matches(''^drain-[0-9a-f]{12,}(-[0-9]+)?$'')', message: 'metadata.name: names of this
            form are the ids of drains'}
        properties:
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63}
          spec:
            description: Which nodes to take out, how many at once and when, and what to do to each.
            type: object
            properties:
              nodes:
                description: The nodes, by name.
                type: array
                items: {type: string, pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*$',
                  maxLength: 253}
                minItems: 1
                maxItems: 1000
              nodeSelector:
                description: A label selector for the nodes, instead of `nodes`.
                type: string
                maxLength: 4096
                x-kubernetes-validations:
                - {rule: 'self.matches(r''^\s*(?:!\s*(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(?:\s+(?:in|notin)\s*\(\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*(?:,\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*)*\)|\s*(?:==?|!=)\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*|\s*[<>]\s*[0-9]+)?)\s*(?:,\s*(?:!\s*(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(?:\s+(?:in|notin)\s*\(\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*(?:,\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*)*\)|\s*(?:==?|!=)\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*|\s*[<>]\s*[0-9]+)?)\s*)*$'')',
                  message: 'expected a label selector, such as app=web, tier!=db, env in (dev,qa), key or !key'}
              by:
                description: A node label, such as `topology.kubernetes.io/zone`. The nodes with one value end before the
                  next begin.
                type: string
                maxLength: 317
                x-kubernetes-validations:
                - {rule: 'self.matches(r''^(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'')',
                  message: 'expected a label''s key, such as topology.kubernetes.io/zone'}
              maxUnavailable: {description: 'How many of its nodes may be cordoned or not Ready, for any cause. Percentages
                  round down, to 1 at least. The default is 1.', x-kubernetes-int-or-string: true, pattern: '^(?:[1-9][0-9]?|100)%$',
                minimum: 1, maximum: 1000, maxLength: 4}
              windows:
                description: When drains and actions may start. With none, any time will do.
                type: array
                items:
                  description: A time of the week in which drains and actions may start.
                  type: object
                  properties:
                    days:
                      description: The days on which it opens. Every day by default.
                      type: array
                      items:
                        type: string
                        enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]
                      minItems: 1
                      maxItems: 7
                    from: {description: 'When it opens, such as "23:00".', type: string, pattern: '^(?:[01][0-9]|2[0-3]):[0-5][0-9]$',
                      maxLength: 5}
                    to: {description: When it closes. A time before `from` is on the next day., type: string, pattern: '^(?:(?:[01][0-9]|2[0-3]):[0-5][0-9]|24:00)$',
                      maxLength: 5}
                    timeZone:
                      description: An IANA name, such as Europe/Berlin. The default is UTC.
                      type: string
                      maxLength: 64
                      x-kubernetes-validations:
                      - {rule: 'self.matches(''^[A-Z]'') && self != ''Local'' && timestamp(''2000-01-01T00:00:00Z'').getHours(self)
                          >= 0', message: 'expected a time zone, such as Europe/Berlin'}
                  required: [from, to]
                  x-kubernetes-validations:
                  - {rule: self.from != self.to, message: 'from and to are the same; a whole day is from "00:00" to "24:00"'}
                maxItems: 20
              drain:
                description: How each node is drained. `waitForJobs` and `honorDoNotDisrupt` default to true here.
                type: object
                properties:
                  podSelector:
                    description: Only pods with these labels must leave.
                    type: string
                    maxLength: 4096
                    x-kubernetes-validations:
                    - {rule: 'self.trim() == '''' || self.matches(r''^\s*(?:!\s*(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(?:\s+(?:in|notin)\s*\(\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*(?:,\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*)*\)|\s*(?:==?|!=)\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*|\s*[<>]\s*[0-9]+)?)\s*(?:,\s*(?:!\s*(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(?:\s+(?:in|notin)\s*\(\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*(?:,\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*)*\)|\s*(?:==?|!=)\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*|\s*[<>]\s*[0-9]+)?)\s*)*$'')',
                      message: 'expected a label selector, such as app=web, tier!=db, env in (dev,qa), key or !key'}
                  force: {description: Allows pods that nothing will recreate. Never bypasses a budget. The default is false.,
                    type: boolean}
                  ignoreDaemonSets: {description: 'Leaves the pods of DaemonSets where they are. If false, a node that has
                      one is refused. The default is true.', type: boolean}
                  deleteEmptyDirData: {description: 'Allows pods with an `emptyDir`, whose data is lost. The default is false.',
                    type: boolean}
                  gracePeriodSeconds: {description: Null or negative means the pod's own., type: integer, minimum: -2147483648,
                    maximum: 2147483647}
                  timeout: {description: 'For each node, by the clock. 0 is none. The default is 3600.', x-kubernetes-int-or-string: true,
                    pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100}
                  giveUpAfter: {description: Fail a node when waiting has not helped any of its remaining pods for this long.
                      Null or 0 is off., x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100}
                  disableEviction: {description: 'Delete instead of evict, which bypasses budgets. Needs `create` on `drains/override`.
                      The default is false.', type: boolean}
                  skipWaitForDeleteTimeout: {description: Stop waiting for a pod whose deletionTimestamp is this far past.
                      Null or 0 is off., x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100}
                  reason:
                    description: Shown on the node and in its Events.
                    type: string
                    maxLength: 512
                    x-kubernetes-validations:
                    - {rule: '!self.matches(r''[\x00-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]'')', message: expected
                        one line of text}
                  uncordonOnFailure: {description: Put a node back into service if its drain fails. A maintenance always does.
                      The default is false., type: boolean}
                  maxParallelNodes:
                    description: How many nodes are emptied at once. A maintenance has `maxUnavailable` instead. The default
                      is 1.
                    type: integer
                    minimum: 1
                    maximum: 1000
                    x-kubernetes-validations:
                    - {rule: self == 1, message: 'each node gets a drain of its own, so set maxUnavailable instead'}
                  surge: {description: Grow a Deployment for a moment where it would otherwise block the drain or have no
                      Ready pod. The default is false., type: boolean}
                  waitForReplacements: {description: 'One pod of an owner at a time, the next when the replacement is Ready.
                      The default is false.', type: boolean}
                  waitForVolumeDetach: {description: A node is not done while the volumes of its evicted pods are attached.
                      The default is false., type: boolean}
                  waitForJobs: {description: Running pods of Jobs finish by themselves. Other pods leave meanwhile. The default
                      is true., type: boolean}
                  waitForPods:
                    description: The same, for the pods with these labels.
                    type: string
                    maxLength: 4096
                    x-kubernetes-validations:
                    - {rule: 'self.matches(r''^\s*(?:!\s*(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(?:\s+(?:in|notin)\s*\(\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*(?:,\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*)*\)|\s*(?:==?|!=)\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*|\s*[<>]\s*[0-9]+)?)\s*(?:,\s*(?:!\s*(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?|(?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?(?:\s+(?:in|notin)\s*\(\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*(?:,\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*)*\)|\s*(?:==?|!=)\s*(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\s*|\s*[<>]\s*[0-9]+)?)\s*)*$'')',
                      message: 'expected a label selector, such as app=web, tier!=db, env in (dev,qa), key or !key'}
                  honorDoNotDisrupt: {description: 'Wait for pods with Karpenter''s `do-not-disrupt`, `safe-to-evict: "false"`
                      or `caretaker.internal/keep`. The default is true.', type: boolean}
                  deadline:
                    description: From the start. Pods are deleted in time for it, whatever budgets and marks say. Needs `drains/override`.
                    x-kubernetes-int-or-string: true
                    pattern: ^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw]) ?)+)$
                    minimum: 0
                    maxLength: 100
                    x-kubernetes-validations:
                    - {rule: 'string(self).matches(''[1-9]'')', message: the duration must be longer than zero}
              action: {description: 'What a drained node gets: `manual`, `none`, or a name under `actions` in the configuration
                  file. The default is manual.', type: string, pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$', maxLength: 63}
              returnTimeout:
                description: After its action, a node fails if it and its DaemonSets' pods are not Ready within this time.
                  The default is 3600.
                x-kubernetes-int-or-string: true
                pattern: ^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw]) ?)+)$
                minimum: 0
                maxLength: 100
                x-kubernetes-validations:
                - {rule: 'string(self).matches(''[1-9]'')', message: the duration must be longer than zero}
              maxFailures: {description: 'With more failed nodes than this, nothing more starts, and the maintenance fails.
                  The default is 0.', type: integer, minimum: 0, maximum: 1000}
              pauseWhileAlerts:
                description: A pattern of alert names. The next node waits while one fires, or while Prometheus gives no answer.
                type: string
                maxLength: 512
                x-kubernetes-validations:
                - {rule: '!self.matches(r''[\x00-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]'')', message: expected one
                    line of text}
                - {rule: 'self.trim() != '''' && !self.matches(r''(^|[\w|])\*'')', message: 'expected a regular expression,
                    with .* in place of *'}
                - {rule: '''''.matches(self) || !''''.matches(self)', message: expected a regular expression}
              paused: {description: 'While true, no further node starts. It is the only field that may change. The default
                  is false.', type: boolean}
            x-kubernetes-validations:
            - {rule: has(self.nodes) != has(self.nodeSelector), message: give either nodes or nodeSelector}
            - {rule: '!has(self.action) || self.action in [''manual'', ''none''] || !has(self.drain) || !has(self.drain.podSelector)
                || self.drain.podSelector.trim() == ''''', message: 'action: a Job or webhook needs an empty node, so leave
                out drain.podSelector, or use manual or none'}
            - {rule: 'has(self.nodes) ? has(oldSelf.nodes) && self.nodes == oldSelf.nodes : !has(oldSelf.nodes)', fieldPath: .nodes,
              message: 'only paused may change; delete the maintenance, or apply one with another name'}
            - {rule: 'has(self.nodeSelector) ? has(oldSelf.nodeSelector) && self.nodeSelector == oldSelf.nodeSelector : !has(oldSelf.nodeSelector)',
              fieldPath: .nodeSelector, message: 'only paused may change; delete the maintenance, or apply one with another
                name'}
            - {rule: 'has(self.by) ? has(oldSelf.by) && self.by == oldSelf.by : !has(oldSelf.by)', fieldPath: .by, message: 'only
                paused may change; delete the maintenance, or apply one with another name'}
            - {rule: 'has(self.maxUnavailable) ? has(oldSelf.maxUnavailable) && self.maxUnavailable == oldSelf.maxUnavailable
                : !has(oldSelf.maxUnavailable)', fieldPath: .maxUnavailable, message: 'only paused may change; delete the
                maintenance, or apply one with another name'}
            - {rule: 'has(self.windows) ? has(oldSelf.windows) && self.windows == oldSelf.windows : !has(oldSelf.windows)',
              fieldPath: .windows, message: 'only paused may change; delete the maintenance, or apply one with another name'}
            - {rule: 'has(self.drain) ? has(oldSelf.drain) && self.drain == oldSelf.drain : !has(oldSelf.drain)', fieldPath: .drain,
              message: 'only paused may change; delete the maintenance, or apply one with another name'}
            - {rule: 'has(self.action) ? has(oldSelf.action) && self.action == oldSelf.action : !has(oldSelf.action)', fieldPath: .action,
              message: 'only paused may change; delete the maintenance, or apply one with another name'}
            - {rule: 'has(self.returnTimeout) ? has(oldSelf.returnTimeout) && self.returnTimeout == oldSelf.returnTimeout
                : !has(oldSelf.returnTimeout)', fieldPath: .returnTimeout, message: 'only paused may change; delete the maintenance,
                or apply one with another name'}
            - {rule: 'has(self.maxFailures) ? has(oldSelf.maxFailures) && self.maxFailures == oldSelf.maxFailures : !has(oldSelf.maxFailures)',
              fieldPath: .maxFailures, message: 'only paused may change; delete the maintenance, or apply one with another
                name'}
            - {rule: 'has(self.pauseWhileAlerts) ? has(oldSelf.pauseWhileAlerts) && self.pauseWhileAlerts == oldSelf.pauseWhileAlerts
                : !has(oldSelf.pauseWhileAlerts)', fieldPath: .pauseWhileAlerts, message: 'only paused may change; delete
                the maintenance, or apply one with another name'}
          status:
            description: What GET /v1/maintenances/NAME shows. Only Caretaker writes it.
            type: object
            properties:
              state: {type: string}
              requestedBy: {type: string}
              cancelledBy: {type: string, nullable: true}
              createdAt: {type: string}
              startedAt: {type: string, nullable: true}
              finishedAt: {type: string, nullable: true}
              progress:
                type: object
                properties:
                  total: {type: integer}
                  done: {type: integer}
                x-kubernetes-preserve-unknown-fields: true
              error:
                description: An error. Some types add members, such as `errors`, `blockers` or `drain`.
                type: object
                properties:
                  type: {description: Stable; the one field for programs to branch on., type: string}
                  title: {type: string}
                  status: {type: integer}
                  detail: {type: string}
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
              warnings:
                type: array
                items: {type: string}
              warningsOmitted: {description: Warnings beyond the 100 that are stored., type: integer}
              applied: {description: 'It was made through the Kubernetes API, as by `kubectl apply`, and so never expires.',
                type: boolean}
              trigger: {description: The trigger that started it., type: string, nullable: true}
              pausedBy: {description: Who paused it through the API. `request.paused` pauses it too., type: string, nullable: true}
              releases:
                description: The `acting` nodes that have been released, until the maintenance has moved them on.
                type: array
                items:
                  description: Someone's word that the manual work on a node is over.
                  type: object
                  properties:
                    node: {type: string}
                    by: {type: string}
                    failed: {type: boolean}
                  x-kubernetes-preserve-unknown-fields: true
              waitingFor: {description: 'Why nothing moves, and when the next window opens.', type: string, nullable: true}
              nodes:
                description: Chosen when it is accepted. Nodes that join later are left alone.
                type: array
                items:
                  type: object
                  properties:
                    name: {type: string}
                    uid: {type: string}
                    state: {type: string}
                    message: {description: 'What it is waiting for, or why it failed or was skipped.', type: string, nullable: true}
                    group: {description: 'Its value of the label in `by`, from the start of its turn.', type: string, nullable: true}
                    drain: {description: The id of its latest drain., type: string, nullable: true}
                    attempt: {description: How many drains it has had. A window that closes in mid-drain leads to another.,
                      type: integer}
                    wasCordoned: {description: 'It was cordoned beforehand, so it stays cordoned afterwards.', type: boolean}
                    takenFrom: {description: The maintenance from which a deadline took it after its action began. It returns
                        only if that succeeds., type: string, nullable: true}
                    action:
                      description: The course of a Job or webhook.
                      type: object
                      properties:
                        name: {description: The action's name in the configuration., type: string}
                        id: {description: 'The name of its Job, or the `webhook-id` of every delivery.', type: string}
                        until: {type: string}
                        beganAt: {type: string}
                        deadline: {type: string}
                        nodeUid: {type: string}
                        bootId: {description: The node's boot id before the action., type: string}
                        jobNamespace: {description: Null for a webhook., type: string, nullable: true}
                        jobUid: {description: Stored before the Job may run. From then on no other Job is made., type: string,
                          nullable: true}
                        started: {description: 'Whether the Job was let run, or the webhook was accepted.', type: boolean}
                        outcome: {type: string, nullable: true}
                        message: {description: 'What it waits for, or how it ended.', type: string}
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    startedAt: {type: string, nullable: true}
                    returningSince: {type: string, nullable: true}
                    finishedAt: {type: string, nullable: true}
                  x-kubernetes-preserve-unknown-fields: true
              installation: {type: string, description: The namespace of the Caretaker that has taken it.}
              observedGeneration: {type: integer, description: The generation that this status answers.}
              conditions:
                type: array
                description: For `kubectl wait --for=condition=Complete`.
                items:
                  type: object
                  properties:
                    type: {description: '`Accepted`, `Paused`, `Complete` (it has succeeded) or `Failed` (it has failed, or
                        was cancelled).', type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer}
                    lastTransitionTime: {type: string}
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: State, type: string, jsonPath: .status.state}
    - {name: Done, type: integer, jsonPath: .status.progress.done}
    - {name: Total, type: integer, jsonPath: .status.progress.total}
    - {name: Paused, type: string, jsonPath: '.status.conditions[?(@.type=="Paused")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Why, type: string, jsonPath: '.status.conditions[?(@.type=="Complete")].message'}
---
# Generated by `make openapi` from app/cleanup/policies/crd.py. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: reaperpolicies.caretaker.internal}
spec:
  group: caretaker.internal
  scope: Namespaced
  names:
    plural: reaperpolicies
    singular: reaperpolicy
    kind: ReaperPolicy
    categories: [caretaker]
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Keeps a cleanup rule running in its own namespace.
        required: [spec]
        properties:
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63, pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$'}
          spec:
            type: object
            properties:
              serviceAccountName: {description: The policy does only what this ServiceAccount of its namespace may do., type: string,
                pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*$', maxLength: 253, nullable: true}
              armed: {description: 'Until this is true, the policy only reports. The default is false.', type: boolean, nullable: true}
              every: {description: 'The longest time between passes, of at least 10s. The default is 10m.', x-kubernetes-int-or-string: true,
                pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, nullable: true}
              rule:
                type: object
                description: What it deletes.
                required: [type]
                properties:
                  type:
                    type: string
                    enum: [enoSynthesis, expression, finishedJobs, finishedPods, idle, missingParent, oldReplicaSets, staleInstance,
                      stuckPods, ttl, unused]
                    description: Which rule it is.
                    nullable: true
                  matchFor: {description: How long an object must have matched without a break. The default is 0., x-kubernetes-int-or-string: true,
                    pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100,
                    nullable: true}
                  maxDeletions: {description: 'With more candidates than this, nothing is deleted. The default is 1000.',
                    type: integer, minimum: 0, maximum: 1000000, nullable: true}
                  selector: {type: string, maxLength: 4096, nullable: true}
                  warnBefore: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For enoSynthesis, expression, finishedJobs, finishedPods,
                      idle, missingParent, oldReplicaSets, staleInstance, stuckPods, ttl. How long before a deletion an armed
                      reaper marks the object and gives notice. A cleanup does not wait. The default is 0. For unused. How
                      long before the deletion an armed reaper marks the object and gives notice. The default is 604800.',
                    nullable: true}
                  maxDeletionsPerHour: {type: integer, minimum: 1, maximum: 1000000, description: 'For enoSynthesis, finishedJobs,
                      finishedPods, idle, missingParent, oldReplicaSets, staleInstance, stuckPods, ttl. A reaper halts once
                      it has deleted this many within an hour. For expression. A reaper halts once it has deleted this many
                      within an hour. The default is 1000. For unused. Over this, a reaper halts until the hour has room.
                      The default is 1000.', nullable: true}
                  undoFor: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For enoSynthesis, finishedJobs, finishedPods, idle,
                      missingParent, oldReplicaSets, staleInstance, stuckPods, ttl. How long a deleted object can be restored.
                      What cannot be saved for that is not deleted. The default is 0. For expression, unused. How long a deleted
                      object can be restored. What cannot be saved for that is not deleted. The default is 604800.', nullable: true}
                  creationTimeout: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, description: For enoSynthesis. For stuckPods. How
                      long a scheduled pod may have no container status. The default is 300., nullable: true}
                  compareImages: {description: For enoSynthesis. Turn this off in a cluster that rewrites images. The default
                      is true., type: boolean, nullable: true}
                  kinds:
                    type: array
                    items: {type: string, pattern: '^[A-Za-z][-A-Za-z0-9.]*$', maxLength: 317}
                    minItems: 1
                    maxItems: 50
                    description: For expression, missingParent, ttl. For unused. Any of configmaps, secrets and persistentvolumeclaims.
                    nullable: true
                  where: {description: For expression. CEL over `object`. Only `true` matches; an error or any other value
                      keeps the object., type: string, minLength: 1, maxLength: 4096, nullable: true}
                  jmespath: {description: 'For expression. In place of `where`, with kube-janitor''s meaning. It reads a missing
                      field as null.', type: string, minLength: 1, maxLength: 4096, nullable: true}
                  ageFrom: {description: For expression. CEL that gives the timestamp from which `olderThan` counts. The default
                      is the object's creation., type: string, minLength: 1, maxLength: 4096, nullable: true}
                  olderThan: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For expression. For finishedJobs, finishedPods. Counted
                      from the finish.', nullable: true}
                  keepLast: {type: integer, minimum: 0, description: 'For expression. How many of each group''s newest matches
                      stay. The default is 0. For finishedJobs, finishedPods. How many of each owner''s newest stay. The default
                      is 0. For oldReplicaSets. How many of each Deployment''s newest old revisions stay. The default is 2.',
                    nullable: true}
                  groupBy: {description: 'For expression. CEL that names an object''s group, within its namespace and kind.
                      The default is its owner.', type: string, minLength: 1, maxLength: 4096, nullable: true}
                  phases:
                    type: array
                    items:
                      type: string
                      enum: [Succeeded, Failed]
                    minItems: 1
                    maxItems: 2
                    description: For finishedJobs, finishedPods.
                    nullable: true
                  parent:
                    type: object
                    properties:
                      kind: {type: string, pattern: '^[A-Za-z][-A-Za-z0-9.]*$', maxLength: 317, nullable: true}
                      nameLabel: {type: string, maxLength: 317, nullable: true}
                      namespaceLabel: {description: 'Without it, a namespaced parent is looked for in the object''s own namespace.',
                        type: string, maxLength: 317, nullable: true}
                    required: [kind, nameLabel]
                    description: For missingParent.
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                  minAge: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For missingParent. A child may be created before its
                      parent. The default is 60. For unused. How long ago it must have been created, and its data last changed.
                      The default is 604800.', nullable: true}
                  instanceIds:
                    description: For staleInstance. The live instances.
                    type: array
                    items: {type: string, pattern: '^[!-~]+$', maxLength: 200}
                    minItems: 1
                    maxItems: 100
                    nullable: true
                  keys:
                    description: For staleInstance. The first that an object has decides, as an annotation before a label.
                    type: array
                    items: {type: string, maxLength: 317}
                    minItems: 1
                    maxItems: 10
                    nullable: true
                  podGrace: {description: For staleInstance. How long pods go on serving after their workloads are gone. The
                      default is 360., x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, nullable: true}
                  formats:
                    type: array
                    items:
                      type: string
                      enum: [caretaker, kubeJanitor, kyverno]
                    minItems: 1
                    maxItems: 3
                    description: For ttl.
                    nullable: true
                  defaultTtl: {description: 'For ttl. How long an object lives that has no marker of any format. Without it,
                      such objects stay.', x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, nullable: true}
                  countFrom: {type: string, maxLength: 317, description: 'For ttl. An annotation with a time, such as the
                      last deployment''s. Durations count from it, if it is the later. For unused. An annotation with a time,
                      such as the last deployment''s. `minAge` counts from it, if it is the later.', nullable: true}
                  includeManaged: {description: 'For unused. Also remove what a Helm release, Argo CD or Flux manages. The
                      default is false.', type: boolean, nullable: true}
                  ignoreKinds:
                    description: For unused. Kinds, or whole API groups, that are not searched for references. What only they
                      refer to is removed.
                    type: array
                    items: {type: string, pattern: '^[A-Za-z][-A-Za-z0-9.]*$', maxLength: 317}
                    maxItems: 200
                    nullable: true
                x-kubernetes-validations:
                - {rule: self.type != 'expression' || has(self.kinds), message: expression needs kinds}
                - {rule: self.type != 'expression' || has(self.olderThan), message: expression needs olderThan}
                - {rule: self.type != 'finishedJobs' || has(self.olderThan), message: finishedJobs needs olderThan}
                - {rule: self.type != 'finishedPods' || has(self.olderThan), message: finishedPods needs olderThan}
                - {rule: self.type != 'missingParent' || has(self.kinds), message: missingParent needs kinds}
                - {rule: self.type != 'missingParent' || has(self.parent), message: missingParent needs parent}
                - {rule: self.type != 'staleInstance' || has(self.instanceIds), message: staleInstance needs instanceIds}
                - {rule: self.type != 'ttl' || has(self.kinds), message: ttl needs kinds}
                - {rule: self.type != 'unused' || has(self.kinds), message: unused needs kinds}
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
            required: [serviceAccountName, rule]
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Only Caretaker writes it.
            type: object
            properties:
              installation: {description: The namespace of the Caretaker that has taken it., type: string}
              observedGeneration: {description: The generation that this status answers., type: integer}
              conditions:
                description: For `kubectl wait --for=condition=Ready`.
                type: array
                items:
                  type: object
                  properties:
                    type: {description: '`Ready` (it is valid, and has the rights that it needs) or `Halted` (it cannot delete
                        now).', type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer}
                    lastTransitionTime: {type: string}
                  x-kubernetes-preserve-unknown-fields: true
              totals:
                description: What it has deleted, and failed to delete.
                type: object
                properties:
                  deleted: {type: integer}
                  failed: {type: integer}
                x-kubernetes-preserve-unknown-fields: true
              counts: {description: 'The last pass''s objects, by outcome.', type: object, x-kubernetes-preserve-unknown-fields: true}
              candidates:
                description: The first 10 of them.
                type: array
                items:
                  type: object
                  properties:
                    kind: {type: string}
                    namespace: {type: string, nullable: true}
                    name: {type: string}
                    uid: {type: string}
                    reason: {type: string}
                    outcome: {type: string}
                    message: {type: string}
                    dueAt: {type: string, nullable: true}
                    freed:
                      description: What its deletion frees, with all that goes with it. It is null if that is nothing, or
                        it is not due.
                      type: object
                      properties:
                        cpu: {type: number}
                        memory: {type: integer}
                        storage: {type: integer}
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              warnings:
                description: The first 5 warnings of the last pass.
                type: array
                items: {type: string}
            x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Rule, type: string, jsonPath: .spec.rule.type}
    - {name: Armed, type: boolean, jsonPath: .spec.armed}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Halted, type: string, jsonPath: '.status.conditions[?(@.type=="Halted")].status'}
    - {name: Deleted, type: integer, jsonPath: .status.totals.deleted}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Why, type: string, jsonPath: '.status.conditions[?(@.type=="Halted")].message'}
---
# Generated by `make openapi` from app/cleanup/policies/crd.py. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterreaperpolicies.caretaker.internal}
spec:
  group: caretaker.internal
  scope: Cluster
  names:
    plural: clusterreaperpolicies
    singular: clusterreaperpolicy
    kind: ClusterReaperPolicy
    categories: [caretaker]
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Keeps a cleanup rule running in the namespaces that it names.
        required: [spec]
        properties:
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63, pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$'}
          spec:
            type: object
            properties:
              serviceAccountName: {description: 'The policy does only what this ServiceAccount may do. Without one, it has
                  Caretaker''s own rights.', type: string, pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*$',
                maxLength: 253, nullable: true}
              armed: {description: 'Until this is true, the policy only reports. The default is false.', type: boolean, nullable: true}
              every: {description: 'The longest time between passes, of at least 10s. The default is 10m.', x-kubernetes-int-or-string: true,
                pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, nullable: true}
              serviceAccountNamespace: {description: The default is Caretaker's namespace., type: string, pattern: '^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$',
                maxLength: 63, nullable: true}
              rule:
                type: object
                description: What it deletes.
                required: [type]
                properties:
                  type:
                    type: string
                    enum: [enoSynthesis, expression, finishedJobs, finishedPods, idle, missingParent, oldReplicaSets, staleInstance,
                      stuckPods, ttl, unregisteredApps, unused]
                    description: Which rule it is.
                    nullable: true
                  matchFor: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For enoSynthesis, expression, finishedJobs, finishedPods,
                      idle, missingParent, oldReplicaSets, staleInstance, stuckPods, ttl, unused. How long an object must
                      have matched without a break. The default is 0. For unregisteredApps.', nullable: true}
                  maxDeletions: {description: 'With more candidates than this, nothing is deleted. The default is 1000.',
                    type: integer, minimum: 0, maximum: 1000000, nullable: true}
                  namespaces:
                    description: Names or globs; one that begins with `!` excludes. A glob never matches `kube-*` or Caretaker's
                      own namespace.
                    type: array
                    items: {type: string, pattern: '^[-a-z0-9*?\[\]!]+$', maxLength: 64}
                    minItems: 1
                    maxItems: 100
                    nullable: true
                  namespaceSelector: {description: Narrows `namespaces` to those with these labels., type: string, maxLength: 4096,
                    nullable: true}
                  selector: {type: string, maxLength: 4096, description: 'For enoSynthesis, expression, finishedJobs, finishedPods,
                      idle, missingParent, oldReplicaSets, staleInstance, stuckPods, ttl, unused. For unregisteredApps. Required:
                      other tools use the same app label for things that were never meant to be registered.', nullable: true}
                  warnBefore: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For enoSynthesis, expression, finishedJobs, finishedPods,
                      idle, missingParent, oldReplicaSets, staleInstance, stuckPods, ttl, unregisteredApps. How long before
                      a deletion an armed reaper marks the object and gives notice. A cleanup does not wait. The default is
                      0. For unused. How long before the deletion an armed reaper marks the object and gives notice. The default
                      is 604800.', nullable: true}
                  maxDeletionsPerHour: {type: integer, minimum: 1, maximum: 1000000, description: 'For enoSynthesis, finishedJobs,
                      finishedPods, idle, missingParent, oldReplicaSets, staleInstance, stuckPods, ttl, unregisteredApps.
                      A reaper halts once it has deleted this many within an hour. For expression. A reaper halts once it
                      has deleted this many within an hour. The default is 1000. For unused. Over this, a reaper halts until
                      the hour has room. The default is 1000.', nullable: true}
                  undoFor: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For enoSynthesis, finishedJobs, finishedPods, idle,
                      missingParent, oldReplicaSets, staleInstance, stuckPods, ttl, unregisteredApps. How long a deleted object
                      can be restored. What cannot be saved for that is not deleted. The default is 0. For expression, unused.
                      How long a deleted object can be restored. What cannot be saved for that is not deleted. The default
                      is 604800.', nullable: true}
                  creationTimeout: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, description: For enoSynthesis. For stuckPods. How
                      long a scheduled pod may have no container status. The default is 300., nullable: true}
                  compareImages: {description: For enoSynthesis. Turn this off in a cluster that rewrites images. The default
                      is true., type: boolean, nullable: true}
                  kinds:
                    type: array
                    items: {type: string, pattern: '^[A-Za-z][-A-Za-z0-9.]*$', maxLength: 317}
                    minItems: 1
                    maxItems: 50
                    description: For expression, missingParent, ttl. For unused. Any of configmaps, secrets and persistentvolumeclaims.
                    nullable: true
                  where: {description: For expression. CEL over `object`. Only `true` matches; an error or any other value
                      keeps the object., type: string, minLength: 1, maxLength: 4096, nullable: true}
                  jmespath: {description: 'For expression. In place of `where`, with kube-janitor''s meaning. It reads a missing
                      field as null.', type: string, minLength: 1, maxLength: 4096, nullable: true}
                  ageFrom: {description: For expression. CEL that gives the timestamp from which `olderThan` counts. The default
                      is the object's creation., type: string, minLength: 1, maxLength: 4096, nullable: true}
                  olderThan: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For expression. For finishedJobs, finishedPods. Counted
                      from the finish.', nullable: true}
                  keepLast: {type: integer, minimum: 0, description: 'For expression. How many of each group''s newest matches
                      stay. The default is 0. For finishedJobs, finishedPods. How many of each owner''s newest stay. The default
                      is 0. For oldReplicaSets. How many of each Deployment''s newest old revisions stay. The default is 2.',
                    nullable: true}
                  groupBy: {description: 'For expression. CEL that names an object''s group, within its namespace and kind.
                      The default is its owner.', type: string, minLength: 1, maxLength: 4096, nullable: true}
                  phases:
                    type: array
                    items:
                      type: string
                      enum: [Succeeded, Failed]
                    minItems: 1
                    maxItems: 2
                    description: For finishedJobs, finishedPods.
                    nullable: true
                  parent:
                    type: object
                    properties:
                      kind: {type: string, pattern: '^[A-Za-z][-A-Za-z0-9.]*$', maxLength: 317, nullable: true}
                      nameLabel: {type: string, maxLength: 317, nullable: true}
                      namespaceLabel: {description: 'Without it, a namespaced parent is looked for in the object''s own namespace.',
                        type: string, maxLength: 317, nullable: true}
                    required: [kind, nameLabel]
                    description: For missingParent.
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                  minAge: {x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?) ?(ms|[smhdw])
                      ?)+)$', minimum: 0, maxLength: 100, description: 'For missingParent. A child may be created before its
                      parent. The default is 60. For unused. How long ago it must have been created, and its data last changed.
                      The default is 604800.', nullable: true}
                  instanceIds:
                    description: For staleInstance. The live instances.
                    type: array
                    items: {type: string, pattern: '^[!-~]+$', maxLength: 200}
                    minItems: 1
                    maxItems: 100
                    nullable: true
                  keys:
                    description: For staleInstance. The first that an object has decides, as an annotation before a label.
                    type: array
                    items: {type: string, maxLength: 317}
                    minItems: 1
                    maxItems: 10
                    nullable: true
                  podGrace: {description: For staleInstance. How long pods go on serving after their workloads are gone. The
                      default is 360., x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, nullable: true}
                  formats:
                    type: array
                    items:
                      type: string
                      enum: [caretaker, kubeJanitor, kyverno]
                    minItems: 1
                    maxItems: 3
                    description: For ttl.
                    nullable: true
                  defaultTtl: {description: 'For ttl. How long an object lives that has no marker of any format. Without it,
                      such objects stay.', x-kubernetes-int-or-string: true, pattern: '^([0-9]+(?:\.[0-9]+)?|(([0-9]+(?:\.[0-9]+)?)
                      ?(ms|[smhdw]) ?)+)$', minimum: 0, maxLength: 100, nullable: true}
                  countFrom: {type: string, maxLength: 317, description: 'For ttl. An annotation with a time, such as the
                      last deployment''s. Durations count from it, if it is the later. For unused. An annotation with a time,
                      such as the last deployment''s. `minAge` counts from it, if it is the later.', nullable: true}
                  includeSecrets: {description: For unregisteredApps. Turn this off where the service may not list Secrets.
                      The default is true., type: boolean, nullable: true}
                  includeManaged: {description: 'For unused. Also remove what a Helm release, Argo CD or Flux manages. The
                      default is false.', type: boolean, nullable: true}
                  ignoreKinds:
                    description: For unused. Kinds, or whole API groups, that are not searched for references. What only they
                      refer to is removed.
                    type: array
                    items: {type: string, pattern: '^[A-Za-z][-A-Za-z0-9.]*$', maxLength: 317}
                    maxItems: 200
                    nullable: true
                x-kubernetes-validations:
                - {rule: self.type != 'enoSynthesis' || has(self.namespaces), message: enoSynthesis needs namespaces}
                - {rule: self.type != 'expression' || has(self.namespaces), message: expression needs namespaces}
                - {rule: self.type != 'expression' || has(self.kinds), message: expression needs kinds}
                - {rule: self.type != 'expression' || has(self.olderThan), message: expression needs olderThan}
                - {rule: self.type != 'finishedJobs' || has(self.namespaces), message: finishedJobs needs namespaces}
                - {rule: self.type != 'finishedJobs' || has(self.olderThan), message: finishedJobs needs olderThan}
                - {rule: self.type != 'finishedPods' || has(self.namespaces), message: finishedPods needs namespaces}
                - {rule: self.type != 'finishedPods' || has(self.olderThan), message: finishedPods needs olderThan}
                - {rule: self.type != 'idle' || has(self.namespaces), message: idle needs namespaces}
                - {rule: self.type != 'missingParent' || has(self.namespaces), message: missingParent needs namespaces}
                - {rule: self.type != 'missingParent' || has(self.kinds), message: missingParent needs kinds}
                - {rule: self.type != 'missingParent' || has(self.parent), message: missingParent needs parent}
                - {rule: self.type != 'oldReplicaSets' || has(self.namespaces), message: oldReplicaSets needs namespaces}
                - {rule: self.type != 'staleInstance' || has(self.namespaces), message: staleInstance needs namespaces}
                - {rule: self.type != 'staleInstance' || has(self.instanceIds), message: staleInstance needs instanceIds}
                - {rule: self.type != 'stuckPods' || has(self.namespaces), message: stuckPods needs namespaces}
                - {rule: self.type != 'ttl' || has(self.namespaces), message: ttl needs namespaces}
                - {rule: self.type != 'ttl' || has(self.kinds), message: ttl needs kinds}
                - {rule: self.type != 'unregisteredApps' || has(self.namespaces), message: unregisteredApps needs namespaces}
                - {rule: self.type != 'unregisteredApps' || has(self.selector), message: unregisteredApps needs selector}
                - {rule: self.type != 'unused' || has(self.namespaces), message: unused needs namespaces}
                - {rule: self.type != 'unused' || has(self.kinds), message: unused needs kinds}
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
            required: [rule]
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Only Caretaker writes it.
            type: object
            properties:
              installation: {description: The namespace of the Caretaker that has taken it., type: string}
              observedGeneration: {description: The generation that this status answers., type: integer}
              conditions:
                description: For `kubectl wait --for=condition=Ready`.
                type: array
                items:
                  type: object
                  properties:
                    type: {description: '`Ready` (it is valid, and has the rights that it needs) or `Halted` (it cannot delete
                        now).', type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer}
                    lastTransitionTime: {type: string}
                  x-kubernetes-preserve-unknown-fields: true
              totals:
                description: What it has deleted, and failed to delete.
                type: object
                properties:
                  deleted: {type: integer}
                  failed: {type: integer}
                x-kubernetes-preserve-unknown-fields: true
              counts: {description: 'The last pass''s objects, by outcome.', type: object, x-kubernetes-preserve-unknown-fields: true}
              candidates:
                description: The first 10 of them.
                type: array
                items:
                  type: object
                  properties:
                    kind: {type: string}
                    namespace: {type: string, nullable: true}
                    name: {type: string}
                    uid: {type: string}
                    reason: {type: string}
                    outcome: {type: string}
                    message: {type: string}
                    dueAt: {type: string, nullable: true}
                    freed:
                      description: What its deletion frees, with all that goes with it. It is null if that is nothing, or
                        it is not due.
                      type: object
                      properties:
                        cpu: {type: number}
                        memory: {type: integer}
                        storage: {type: integer}
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                  x-kubernetes-preserve-unknown-fields: true
              warnings:
                description: The first 5 warnings of the last pass.
                type: array
                items: {type: string}
            x-kubernetes-preserve-unknown-fields: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Rule, type: string, jsonPath: .spec.rule.type}
    - {name: Armed, type: boolean, jsonPath: .spec.armed}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Halted, type: string, jsonPath: '.status.conditions[?(@.type=="Halted")].status'}
    - {name: Deleted, type: integer, jsonPath: .status.totals.deleted}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Why, type: string, jsonPath: '.status.conditions[?(@.type=="Halted")].message'}
