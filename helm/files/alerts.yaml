# Fleets are told apart by the `namespace` label, where there is one.
groups:
  - name: muster
    rules:
      - alert: MusterNoLeader
        expr: >-
          max by (namespace) (muster_leader) == 0
          or (group by (namespace) (muster_build_info) unless group by (namespace) (muster_leader))
          or absent(muster_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so no run makes progress.
          runbook: docs/runbook.md#musternoleader
      - alert: MusterRunStalled
        expr: max by (namespace) (muster_run_idle_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: A running run has had no attempt succeed or fail for 30 minutes.
          runbook: docs/runbook.md#musterrunstalled
      - alert: MusterNoWorkers
        expr: max by (namespace, pool) (muster_work_unserved) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Work in the pool {{ $labels.pool }} has no worker that can do it.
          runbook: docs/runbook.md#musternoworkers
      # A series appears with its first count, which `increase` alone would miss.
      - record: muster:attempts_ended:increase15m
        expr: >-
          sum by (namespace, outcome) (
          (max_over_time(muster_attempts_ended_total[15m]) unless muster_attempts_ended_total offset 15m)
          or increase(muster_attempts_ended_total[15m]))
      - alert: MusterFailureRate
        expr: >-
          sum by (namespace) (muster:attempts_ended:increase15m{outcome=~"failed|lost"})
          / sum by (namespace) (muster:attempts_ended:increase15m{outcome=~"failed|lost|succeeded"}) > 0.25
          and sum by (namespace) (muster:attempts_ended:increase15m{outcome=~"failed|lost"}) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of attempts fail or are lost.
          runbook: docs/runbook.md#musterfailurerate
      - alert: MusterBreakerOpen
        expr: max by (namespace, pool, model) (muster_breaker_open) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The breaker of {{ $labels.model }} is open in the pool {{ $labels.pool }}.
          runbook: docs/runbook.md#musterbreakeropen
      - alert: MusterBudgetPause
        expr: max by (namespace) (muster_runs_paused{cause="cost_ceiling"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A run is paused at its budget.
          runbook: docs/runbook.md#musterbudgetpause
      - alert: MusterProviderPause
        expr: >-
          max by (namespace, cause)
          (muster_runs_paused{cause=~"bad_key|unknown_model|out_of_credit|unavailable|circuit_breaker"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A run is paused with {{ $labels.cause }}.
          runbook: docs/runbook.md#musterproviderpause
      - alert: MusterPlanLimitHit
        expr: sum by (namespace, limit) (increase(muster_plan_limits_hit_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: A plan was refused for passing the limit {{ $labels.limit }}.
          runbook: docs/runbook.md#musterplanlimithit
      - alert: MusterStorageNearlyFull
        expr: >-
          max by (namespace) (muster_storage_used_bytes / muster_storage_size_bytes) > 0.8
          or max by (namespace) (muster_storage_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: NATS is over 80% full, or refuses writes.
          runbook: docs/runbook.md#musterstoragenearlyfull
