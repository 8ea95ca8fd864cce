# docs/how-to/monitor.md says what each failure looks like. The *.test.yml files test these rules.
groups:
  - name: anabranch
    rules:
      - alert: AnabranchServiceDown
        # Discovery drops a stopped replica, so there may be no `up` to go by.
        expr: |
          (
            label_replace(vector(1), "service", "gateway", "", "")
            or label_replace(vector(1), "service", "worker", "", "")
            or label_replace(vector(1), "service", "indexer", "", "")
          ) unless on (service) up{job="anabranch"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.service }} answers.

      - alert: AnabranchReplicaDown
        expr: up{job="anabranch"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} at {{ $labels.instance }} cannot be scraped.

      - alert: AnabranchPostgresDown
        expr: min by (dependency) (anabranch_dependency_up{dependency="postgres"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A service cannot use Postgres.

      - alert: AnabranchDependencyDown
        expr: min by (dependency) (anabranch_dependency_up{dependency!="postgres"}) == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A service cannot use {{ $labels.dependency }}.

      - alert: AnabranchTurnsFailing
        # The count keeps a single failure on a quiet night from paging anyone.
        expr: |
          sum(rate(anabranch_turns_total{status="failed"}[10m])) / sum(rate(anabranch_turns_total[10m])) > 0.05
          and sum(increase(anabranch_turns_total{status="failed"}[10m])) >= 3
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of turns fail."

      - alert: AnabranchRequestsFailing
        expr: |
          sum(rate(anabranch_http_requests_total{service="gateway", status=~"5.."}[10m]))
          / sum(rate(anabranch_http_requests_total{service="gateway"}[10m])) > 0.05
          and sum(increase(anabranch_http_requests_total{service="gateway", status=~"5.."}[10m])) >= 3
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx."

      - alert: AnabranchModelErrors
        expr: sum by (model, code) (increase(anabranch_model_errors_total[10m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.model }} keep failing with {{ $labels.code }}.

      - alert: AnabranchTakeovers
        expr: sum(increase(anabranch_takeovers_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker died or stalled, and its turns were taken over.

      - alert: AnabranchQueueSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(anabranch_queue_wait_seconds_bucket[5m]))) > 2.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Turns wait for a worker. Add workers.

      - alert: AnabranchEventLoopSlow
        expr: histogram_quantile(0.95, rate(anabranch_event_loop_lag_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} at {{ $labels.instance }} is short of CPU.

      - alert: AnabranchPoolBusy
        expr: avg_over_time(anabranch_db_pool_in_use[5m]) / anabranch_db_pool_size > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.service }} at {{ $labels.instance }} waits for Postgres connections.

      - alert: AnabranchIndexBehind
        # A large import that is being worked off is no cause for alarm.
        expr: |
          sum(anabranch_index_pending) > 0
          and sum(anabranch_index_pending) >= sum(anabranch_index_pending offset 10m)
          and sum(anabranch_index_pending offset 10m) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} notes wait for the index, and the backlog is not shrinking."

      - alert: AnabranchWebhookBehind
        # Every worker reports the whole deployment's figure.
        expr: max by (webhook) (anabranch_webhook_oldest_pending_seconds) > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The webhook {{ $labels.webhook }} has a delivery that is over 15 minutes late.

      - alert: AnabranchWebhookFailed
        expr: sum by (webhook) (increase(anabranch_webhook_attempts_total{status="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The webhook {{ $labels.webhook }} has a delivery that will not be tried again.

      - alert: AnabranchSchedulesBehind
        # Every gateway reports the whole deployment's figure.
        expr: max(anabranch_schedule_overdue_seconds) > 600
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A schedule's run has been due for over 10 minutes, and has not started.

      - alert: AnabranchSchedulesFailing
        # Nobody watches a scheduled run, and among other turns its failures are too few to notice.
        expr: |
          sum(rate(anabranch_schedule_runs_total{status="failed"}[1h]))
          / sum(rate(anabranch_schedule_runs_total{status!="skipped"}[1h])) > 0.25
          and sum(increase(anabranch_schedule_runs_total{status="failed"}[1h])) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of scheduled runs fail."

      - alert: AnabranchSubAgentsFailing
        expr: |
          sum(rate(anabranch_sub_agents_total{outcome="failed"}[10m]))
          / sum(rate(anabranch_sub_agents_total[10m])) > 0.25
          and sum(increase(anabranch_sub_agents_total{outcome="failed"}[10m])) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of sub-agents' tasks fail."

      - alert: AnabranchToolFailing
        # A model's wrong arguments are errors too, so some are normal.
        expr: |
          sum by (tool) (rate(anabranch_tool_calls_total{outcome="error"}[10m]))
          / sum by (tool) (rate(anabranch_tool_calls_total[10m])) > 0.5
          and sum by (tool) (increase(anabranch_tool_calls_total{outcome="error"}[10m])) >= 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to the tool {{ $labels.tool }} fail."

      - alert: AnabranchHookFailing
        expr: sum by (hook) (increase(anabranch_hook_calls_total{outcome=~"error|timeout"}[10m])) >= 3
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The hook {{ $labels.hook }} fails or times out, which blocks what it checks.

      - alert: AnabranchPluginStuck
        expr: anabranch_plugin_stuck_threads > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A plugin's function does not return on the {{ $labels.service }} at {{ $labels.instance }}.

      - alert: AnabranchErasuresFailing
        expr: sum by (cause) (increase(anabranch_erasures_failed_total[2h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Chats that are due to be erased ({{ $labels.cause }}) were left after an error.

      - alert: AnabranchFeedsBreaking
        # One outage breaks every open feed once, and has left the window before this fires.
        expr: sum(increase(anabranch_broken_feeds_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Feeds keep being closed because they may have lost events.

      - alert: AnabranchTokenSurge
        expr: |
          sum by (model) (increase(anabranch_tokens_total[1h])) > 1e6
          and sum by (model) (increase(anabranch_tokens_total[1h]))
          > 3 * sum by (model) (increase(anabranch_tokens_total[1h] offset 1d))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} uses over three times the tokens of this hour yesterday."
