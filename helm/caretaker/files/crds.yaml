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
