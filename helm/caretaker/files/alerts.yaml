# docs/running/runbook.md has a section for each alert. The value alerts.runbookUrl replaces that path in the links.
groups:
  - name: caretaker
    rules:
      - alert: CaretakerNoLeader
        expr: sum(caretaker_leader) < 1 or absent(caretaker_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Caretaker replica holds the Lease, so no drain, cleanup or reaper is running.
          runbook_url: docs/running/runbook.md#caretakernoleader
      - alert: CaretakerCacheStale
        expr: min by (kind) (caretaker_cache_fresh) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Caretaker cannot watch {{ $labels.kind }}, so what depends on that kind has stopped.
          runbook_url: docs/running/runbook.md#caretakercachestale
      - alert: CaretakerDrainBlocked
        expr: sum by (reason) (caretaker_drain_blocked_pods) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods have held up drains for 30 minutes, for the reason {{ $labels.reason }}."
          runbook_url: docs/running/runbook.md#caretakerdrainblocked
      - alert: CaretakerWorkloadsUndrainable
        # Most clusters have pods with an emptyDir. The five minutes bridge a change of leader.
        expr: max by (reason) (max_over_time(caretaker_undrainable_workloads{reason!="LocalStorage"}[5m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} workloads would block a drain, for the reason {{ $labels.reason }}."
          runbook_url: docs/running/runbook.md#caretakerworkloadsundrainable
      - alert: CaretakerOperationsFailing
        expr: sum by (kind) (increase(caretaker_operations_total{state="failed"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: A {{ $labels.kind }} has failed in the last 30 minutes.
          runbook_url: docs/running/runbook.md#caretakeroperationsfailing
      - alert: CaretakerMaintenanceFailed
        expr: sum(increase(caretaker_operations_total{kind="maintenance",state="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A maintenance has failed in the last hour, and may have left a node cordoned.
          runbook_url: docs/running/runbook.md#caretakermaintenancefailed
      - alert: CaretakerMaintenanceStalled
        expr: max(caretaker_maintenance_stalled_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: For an hour a maintenance could start no node, though it is not paused and its window is open.
          runbook_url: docs/running/runbook.md#caretakermaintenancestalled
      - alert: CaretakerMaintenanceNotAccepted
        expr: max(caretaker_maintenances{state="unaccepted"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An applied Maintenance has waited for 15 minutes to be accepted.
          runbook_url: docs/running/runbook.md#caretakermaintenancenotaccepted
      - alert: CaretakerTriggerHalted
        expr: max by (trigger) (caretaker_trigger_halted) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The trigger {{ $labels.trigger }} is halted, and leaves the nodes that match it alone.
          runbook_url: docs/running/runbook.md#caretakertriggerhalted
      - alert: CaretakerTriggerNodesWaiting
        expr: max by (trigger) (caretaker_trigger_nodes{state="waiting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes match the trigger {{ $labels.trigger }}, and get no maintenance."
          runbook_url: docs/running/runbook.md#caretakertriggernodeswaiting
      - alert: CaretakerReaperHalted
        expr: max by (reaper) (caretaker_reaper_halted) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The reaper {{ $labels.reaper }} is halted by a limit or by unknown evidence.
          runbook_url: docs/running/runbook.md#caretakerreaperhalted
      - alert: CaretakerNotificationsFailing
        expr: |
          sum by (receiver) (rate(caretaker_notifications_total{result="failed"}[5m])) > 0
            and sum by (receiver) (rate(caretaker_notifications_total{result="delivered"}[5m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The receiver {{ $labels.receiver }} takes no notifications.
          runbook_url: docs/running/runbook.md#caretakernotificationsfailing
      - alert: CaretakerApiServerErrors
        expr: |
          sum(rate(caretaker_kube_request_duration_seconds_count{code=~"5..|401|403|none"}[10m]))
            / sum(rate(caretaker_kube_request_duration_seconds_count[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of Caretaker's requests to the API server fail.
          runbook_url: docs/running/runbook.md#caretakerapiservererrors
