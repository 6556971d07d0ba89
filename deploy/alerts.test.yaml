# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  # A takeover is no alarm. Two standbys are.
  - interval: 1m
    input_series:
      - {series: 'muster_leader{pod="a"}', values: '1 0x20'}
      - {series: 'muster_leader{pod="b"}', values: '0 0 1x5 0x10'}
    alert_rule_test:
      - {alertname: MusterNoLeader, eval_time: 2m}
      - alertname: MusterNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, so no run makes progress.
              runbook: docs/runbook.md#musternoleader

  # Nor is there a leader when every coordinator has gone.
  - interval: 1m
    input_series:
      - {series: 'muster_leader{pod="a"}', values: '1x3 stale'}
    alert_rule_test:
      - {alertname: MusterNoLeader, eval_time: 2m}
      - alertname: MusterNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator leads, so no run makes progress.
              runbook: docs/runbook.md#musternoleader

  # One fleet's leader does not hide that another has only workers left.
  - interval: 1m
    input_series:
      - {series: 'muster_leader{namespace="prod"}', values: '1x10'}
      - {series: 'muster_build_info{namespace="prod"}', values: '1x10'}
      - {series: 'muster_build_info{namespace="staging"}', values: '1x10'}
    alert_rule_test:
      - alertname: MusterNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: staging}
            exp_annotations:
              summary: No coordinator leads, so no run makes progress.
              runbook: docs/runbook.md#musternoleader

  - interval: 1m
    input_series:
      - {series: 'muster_run_idle_seconds', values: '0+60x40 0'}
    alert_rule_test:
      - {alertname: MusterRunStalled, eval_time: 29m}
      - alertname: MusterRunStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A running run has had no attempt succeed or fail for 30 minutes.
              runbook: docs/runbook.md#musterrunstalled
      - {alertname: MusterRunStalled, eval_time: 41m}

  # A pool that scales up from zero is no alarm.
  - interval: 1m
    input_series:
      - {series: 'muster_work_unserved{pool="default"}', values: '400x3 0x20'}
      - {series: 'muster_work_unserved{pool="gpu"}', values: '2x20'}
    alert_rule_test:
      - {alertname: MusterNoWorkers, eval_time: 3m}
      - alertname: MusterNoWorkers
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, pool: gpu}
            exp_annotations:
              summary: Work in the pool gpu has no worker that can do it.
              runbook: docs/runbook.md#musternoworkers

  # A tenth fails for 20 minutes, then half. Attempts that are handed back do not count.
  - interval: 1m
    input_series:
      - {series: 'muster_attempts_ended_total{outcome="succeeded"}', values: '0+90x60'}
      - {series: 'muster_attempts_ended_total{outcome="suspended"}', values: '0+900x60'}
      - {series: 'muster_attempts_ended_total{outcome="failed"}', values: '0+10x20 290+90x40'}
    alert_rule_test:
      - {alertname: MusterFailureRate, eval_time: 20m}
      - alertname: MusterFailureRate
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of attempts fail or are lost.
              runbook: docs/runbook.md#musterfailurerate

  # Failures that all came before their series was first scraped still count.
  - interval: 1m
    input_series:
      - {series: 'muster_attempts_ended_total{outcome="failed"}', values: '_x20 41x30'}
    alert_rule_test:
      - {alertname: MusterFailureRate, eval_time: 45m}
      - alertname: MusterFailureRate
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of attempts fail or are lost.
              runbook: docs/runbook.md#musterfailurerate

  # One failure in a quiet hour is no alarm.
  - interval: 1m
    input_series:
      - {series: 'muster_attempts_ended_total{outcome="failed"}', values: '0x5 1x20'}
    alert_rule_test:
      - {alertname: MusterFailureRate, eval_time: 15m}

  - interval: 1m
    input_series:
      - {series: 'muster_breaker_open{pool="default", model="openai/m"}', values: '0 1 0 0 1x5'}
    alert_rule_test:
      - {alertname: MusterBreakerOpen, eval_time: 1m}
      - alertname: MusterBreakerOpen
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, pool: default, model: openai/m}
            exp_annotations:
              summary: The breaker of openai/m is open in the pool default.
              runbook: docs/runbook.md#musterbreakeropen

  - interval: 1m
    input_series:
      - {series: 'muster_runs_paused{cause="cost_ceiling"}', values: '0 0 1x60 0'}
      - {series: 'muster_runs_paused{cause="planned"}', values: '1x70'}
    alert_rule_test:
      - {alertname: MusterBudgetPause, eval_time: 1m}
      - alertname: MusterBudgetPause
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A run is paused at its budget.
              runbook: docs/runbook.md#musterbudgetpause
      - {alertname: MusterBudgetPause, eval_time: 63m}
      - {alertname: MusterProviderPause, eval_time: 60m}

  - interval: 1m
    input_series:
      - {series: 'muster_runs_paused{cause="bad_key"}', values: '1x5'}
    alert_rule_test:
      - alertname: MusterProviderPause
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, cause: bad_key}
            exp_annotations:
              summary: A run is paused with bad_key.
              runbook: docs/runbook.md#musterproviderpause

  - interval: 1m
    input_series:
      - {series: 'muster_plan_limits_hit_total{limit="max_subtasks"}', values: '0x5 1x30'}
      - {series: 'muster_plan_limits_hit_total{limit="context"}', values: '0x35'}
    alert_rule_test:
      - {alertname: MusterPlanLimitHit, eval_time: 4m}
      - alertname: MusterPlanLimitHit
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: info, limit: max_subtasks}
            exp_annotations:
              summary: A plan was refused for passing the limit max_subtasks.
              runbook: docs/runbook.md#musterplanlimithit
      - {alertname: MusterPlanLimitHit, eval_time: 30m}

  - interval: 1m
    input_series:
      - {series: 'muster_storage_used_bytes', values: '70+1x20'}
      - {series: 'muster_storage_size_bytes', values: '100x20'}
      - {series: 'muster_storage_full', values: '0x20'}
    alert_rule_test:
      - {alertname: MusterStorageNearlyFull, eval_time: 9m}
      - alertname: MusterStorageNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: NATS is over 80% full, or refuses writes.
              runbook: docs/runbook.md#musterstoragenearlyfull

  # With no size given, a refusal still raises it.
  - interval: 1m
    input_series:
      - {series: 'muster_storage_used_bytes', values: '70x10'}
      - {series: 'muster_storage_full', values: '0x3 1x6'}
    alert_rule_test:
      - {alertname: MusterStorageNearlyFull, eval_time: 2m}
      - alertname: MusterStorageNearlyFull
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: NATS is over 80% full, or refuses writes.
              runbook: docs/runbook.md#musterstoragenearlyfull
