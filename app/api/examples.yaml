# An example of each route's answer, by its operationId. Together they show one cluster on one morning.

# Nodes

getNode: &node
  {name: worker-2, zone: eu-west-1b, ready: true, podCount: 14, cordoned: false, cordonedBy: null,
   cordonReason: null, drain: null, maintenance: null}
cordonNode: {<<: *node, cordoned: true, cordonedBy: alice, cordonReason: disk errors}
uncordonNode: *node
listNodes: {items: [{<<: *node, name: worker-1, zone: eu-west-1a, podCount: 17}, *node], next: null}

# Drains

startDrain: &new-drain
  <<: &accepted
    id: drain-70d22cfa37f4645b613b
    state: queued
    requestedBy: alice
    cancelledBy: null
    createdAt: "2027-02-01T09:30:00Z"
    startedAt: null
    finishedAt: null
    progress: {total: 0, done: 0}
    error: null
    warnings: []
    warningsOmitted: 0
    replayed: false
    unreadable: null
  request: {nodes: [worker-2], reason: kernel upgrade}
  maintenance: null
  takenOver: {}
  nodes:
    - &queued-node
      {name: worker-2, uid: &node-uid 23a6eda1-7018-48b5-a191-a3a5c226df4e, state: queued,
       progress: {total: 0, done: 0}, startedAt: null, finishedAt: null, error: null, volumes: [], stayingPods: 0}
  surges: []
  blockers: []
  blockersOmitted: 0
  deletedAtDeadline: []
  deletedAtDeadlineOmitted: 0
getDrain: &drain
  <<: [&one-pod-left {state: running, startedAt: "2027-02-01T09:30:01Z", progress: {total: 2, done: 1}}, *new-drain]
  nodes: [{<<: [*one-pod-left, *queued-node]}]
  blockers:
    - &blocker
      node: worker-2
      pod: &pod shop/web-67865f7f4c-h2qg7
      reason: DisruptionBudget
      objects: &budget [PodDisruptionBudget shop/web]
      since: "2027-02-01T09:30:02Z"
      waitingHelps: false
      message: &cure >-
        The budget web needs 1 healthy pod of 1, so it can never allow a disruption. Add a replica, relax the
        budget, or set surge.
listDrains: {items: [*drain], next: null}
cancelDrain: {<<: *drain, cancelledBy: alice}
planDrain:
  verdict: blocked
  pods:
    - {node: worker-2, pod: *pod, action: evict, reasons: []}
    - {node: worker-2, pod: billing/invoices-5946899b78-lf2ns, action: evict, reasons: []}
  blockers: [*blocker]
  warnings: []
  deletedAtDeadline: []
listBlockers:
  items:
    - {tenant: shop, workload: Deployment shop/web, reason: DisruptionBudget, pods: [*pod], nodes: [worker-2],
       objects: *budget, message: *cure, group: null}
  next: null

# Maintenances

startMaintenance: &new-maintenance
  <<: *accepted
  id: &maintenance-id maintenance-8bad7eef04d30e7e4394
  progress: {total: 1, done: 0}
  request: {nodes: [worker-2], action: manual, maxUnavailable: 1}
  applied: false
  trigger: null
  pausedBy: null
  releases: []
  waitingFor: null
  nodes:
    - &waiting-node
      {name: worker-2, uid: *node-uid, state: queued, message: null, group: null, drain: null, attempt: 0,
       wasCordoned: false, takenFrom: null, action: null, startedAt: null, returningSince: null, finishedAt: null}
getMaintenance: &maintenance
  <<: *new-maintenance
  state: running
  startedAt: "2027-02-01T09:30:01Z"
  nodes:
    - {<<: *waiting-node, state: acting, message: "It is drained, and waits for its release.",
       drain: drain-1357518f1f48ce88-1, attempt: 1, startedAt: "2027-02-01T09:30:01Z"}
listMaintenances: {items: [*maintenance], next: null}
pauseMaintenance: {<<: *maintenance, pausedBy: alice}
resumeMaintenance: *maintenance
releaseNode: {<<: *maintenance, releases: [{node: worker-2, by: alice, failed: false}]}
cancelMaintenance: {<<: *maintenance, cancelledBy: alice}
planMaintenance:
  verdict: blocked
  maxUnavailable: 1
  waitingFor: null
  nodes: [{name: worker-2, group: null, verdict: blocked, blockers: [*blocker]}]
  warnings: []
listTriggers:
  items:
    - name: kernel-deadlock
      armed: true
      when: {condition: KernelDeadlock, status: "True", for: 300}
      maxNodes: 1
      halted: false
      haltReason: null
      matching: 0
      out: 0
      nodes: []
  next: null

# Cleanups and reapers

startCleanup: &new-preview
  <<: *accepted
  id: &preview-id cleanup-c7585d4084da152171f7
  request: {rule: &rule {type: ttl, namespaces: [demo], kinds: [deployments.apps], undoFor: 604800}, dryRun: true}
  rule: *rule
  dryRun: true
  preview: null
  namespace: null
  counts: {}
  applicable: 0
  unlisted: 0
  remaining: 0
  waitingFor: null
getCleanup: &preview
  <<:
    - &done
      {state: succeeded, startedAt: "2027-02-01T09:30:01Z", finishedAt: "2027-02-01T09:30:02Z",
       progress: {total: 1, done: 1}}
    - *new-preview
  counts: {wouldDelete: 1}
  applicable: 1
listCleanups: {items: [*preview], next: null}
listCleanupItems:
  items:
    - &candidate
      <<: &expired {kind: Deployment, namespace: demo, name: storefront, uid: 899b9688-0b74-4a21-9193-7a8a931cca2f}
      reason: Expired
      outcome: wouldDelete
      message: It expired at 2027-02-01T08:00:00Z.
      dueAt: null
      freed: &freed {cpu: 0.5, memory: 536870912, storage: 0}
  next: null
applyCleanup: &cleanup
  <<: *new-preview
  id: &cleanup-id cleanup-7cf10cdbe5269f32bc59
  createdAt: "2027-02-01T09:31:00Z"
  request: {rule: *rule, dryRun: false}
  dryRun: false
  preview: *preview-id
cancelCleanup: {<<: *cleanup, cancelledBy: alice}
getReaper: &reaper
  name: previews
  policy: null
  rule: *rule
  every: 120
  armed: false
  paused: false
  pausedBy: null
  halted: false
  haltReason: null
  lastPassAt: "2027-02-01T09:29:00Z"
  lastPassSeconds: 0.02
  lastSuccessAt: "2027-02-01T09:29:00Z"
  nextPassAt: "2027-02-01T09:31:00Z"
  counts: {wouldDelete: 1}
  candidates: [*candidate]
  warnings: []
  totals: {deleted: 0, failed: 0}
listReapers: {items: [*reaper], next: null}
pauseReaper: {<<: *reaper, paused: true, pausedBy: alice}
resumeReaper: *reaper

# The history, and restores

listHistory:
  items:
    - {<<: *expired, id: &entry 00000001004402b0, time: "2027-02-01T09:31:01Z", action: delete, node: null,
       reason: Expired, rule: ttl, requestedBy: alice, reaper: null, operation: *cleanup-id, freed: *freed,
       restorable: true, undoUntil: "2027-02-08T09:31:01Z", whyNotRestorable: null, savedAlong: 0}
  next: null
  warnings: []
listHistoryTotals:
  items: [{day: "2027-02-01", namespace: null, reaper: null, deleted: 1, drained: 0, freed: *freed}]
  next: null
  warnings: []
startRestore: &new-restore
  <<: *accepted
  id: restore-81888d9eb199
  createdAt: "2027-02-01T09:45:00Z"
  request: {operation: *cleanup-id, dryRun: true}
  namespace: null
  dryRun: true
  counts: {}
  unlisted: 0
  waitingFor: null
getRestore: &restore
  <<: [*done, *new-restore]
  startedAt: "2027-02-01T09:45:01Z"
  finishedAt: "2027-02-01T09:45:02Z"
  counts: {wouldRestore: 1}
listRestores: {items: [*restore], next: null}
cancelRestore: {<<: *new-restore, cancelledBy: alice}
listRestoreItems:
  items: [{<<: *expired, entry: *entry, restoredUid: null, outcome: wouldRestore, message: ""}]
  next: null

# Apps and idle leases

listApps:
  items:
    - &app
      {tenant: shop, id: web, alias: null, status: running, billable: true, registered: false,
       replicas: {desired: 1, ready: 1}}
  next: null
getApp: &app-detail
  <<: *app
  message: 1 of 1 replicas are ready.
  warnings: []
  objects:
    - &deployment {kind: Deployment, name: web, uid: e282e684-f85a-4281-9653-d57926be2e02}
    - {kind: Pod, name: &pod-name web-67865f7f4c-h2qg7, uid: &pod-uid 98bd8814-7973-4f79-926c-292dfcef9df3}
  external: null
  targets: []
registerApp: {<<: *app-detail, registered: true}
listAppPods:
  items:
    - {name: *pod-name, uid: *pod-uid, app: web, version: 2.4.1, node: worker-2, ip: 10.42.2.17, phase: Running,
       ready: true, terminating: false, createdAt: "2027-01-28T14:02:11Z",
       containers: [{name: main, image: "registry.example/shop/web:2.4.1", ready: true, restarts: 2, reason: null}]}
  next: null
listAppClaims:
  items:
    - {name: web-uploads, uid: 5b1e0c52-6f0d-4f7e-8a43-1d9c27e4b6a0, phase: Bound, storageClass: standard,
       volume: pvc-5b1e0c52-6f0d-4f7e-8a43-1d9c27e4b6a0, accessModes: [ReadWriteOnce],
       requestedBytes: 10737418240, capacityBytes: 10737418240}
  next: null
listAppIncidents:
  items:
    - {pod: *pod-name, podUid: *pod-uid, container: main, reason: OOMKilled, message: "", exitCode: 137, count: 2,
       firstAt: "2027-01-31T22:14:09Z", lastAt: "2027-02-01T03:40:52Z"}
  next: null
listAppScalingRecords:
  items:
    - {id: 0c7d3f1a-92b4-4e68-b5a1-7e3f8d2c6b49, type: manual, kind: Deployment, name: web, ruleId: null,
       reason: ScalingReplicaSet, message: Scaled down replica set web-67865f7f4c from 3 to 1, count: 1,
       lastAt: "2027-01-31T20:00:04Z"}
  next: null
getTenantResources:
  tenant: shop
  schedulable:
    {cpuRequestMillis: 250, cpuLimitMillis: 1000, memoryRequestBytes: 268435456, memoryLimitBytes: 536870912}
  cordoned: {cpuRequestMillis: 0, cpuLimitMillis: 0, memoryRequestBytes: 0, memoryLimitBytes: 0}
listVolumeTypes:
  items:
    - {name: standard, provisioner: ebs.csi.aws.com, reclaimPolicy: Delete, bindingMode: WaitForFirstConsumer,
       allowExpansion: true, default: true}
  next: null
getIdleLease: &lease
  {name: web, state: active, objects: [{<<: *deployment, namespace: shop}], idleAfter: 3600, address: null,
   exempt: false, environment: null, action: delete, minReplicas: 0, registeredBy: alice,
   expiresAt: "2027-02-01T10:30:00Z", warnings: []}
putIdleLease: *lease
listIdleLeases: {items: [*lease], next: null}
touchIdleLeases: {unknown: []}

# The service

getStatus:
  version: 0.2.0
  cluster: https://10.96.0.1:443
  identity: caretaker-6d8f7b9c54-x2k9p_4da9d8e5
  leader: true
  standbyReason: null
  readOnly: false
  caches: [{kind: nodes, count: 2, fresh: true, reason: null}, {kind: pods, count: 31, fresh: true, reason: null}]
  disabledFeatures: []
  unreadable: []
getCaller:
  name: alice
  clusterName: prod
  readOnly: false
  rights: {drains: [create, get, list, update], nodes: [list, get, update]}
  namespaceRights: {}
  actions: []
testNotifications: {items: [{name: on-call, error: null}]}
getHealth: {status: ok}
getReadiness: {status: ok}
