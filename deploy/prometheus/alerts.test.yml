# promtool test rules deploy/prometheus/*.test.yml
rule_files: [alerts.yml]

tests:
  - name: a service whose replicas are all down or gone
    interval: 1m
    input_series:
      - {series: 'up{job="anabranch", service="gateway", instance="a"}', values: 1x10}
      - {series: 'up{job="anabranch", service="gateway", instance="b"}', values: 0x10}
      - {series: 'up{job="anabranch", service="worker", instance="c"}', values: 1 1 stale}
      - {series: 'up{job="anabranch", service="indexer", instance="d"}', values: 1 1 0 0 0 1x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: AnabranchServiceDown}
      - eval_time: 4m
        alertname: AnabranchServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, service: worker}
            exp_annotations: {summary: No worker answers.}
          - exp_labels: {severity: critical, service: indexer}
            exp_annotations: {summary: No indexer answers.}
      - eval_time: 8m
        alertname: AnabranchReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: anabranch, service: gateway, instance: b}
            exp_annotations: {summary: The gateway at b cannot be scraped.}

  - name: one alert for a dependency, however many replicas miss it
    interval: 1m
    input_series:
      - {series: 'anabranch_dependency_up{dependency="postgres", instance="a"}', values: 1 0 1 1 0x5}
      - {series: 'anabranch_dependency_up{dependency="redis", instance="a"}', values: 0x9}
      - {series: 'anabranch_dependency_up{dependency="redis", instance="b"}', values: 0x9}
      - {series: 'anabranch_dependency_up{dependency="indexer", instance="a"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: AnabranchPostgresDown}
      - eval_time: 5m
        alertname: AnabranchPostgresDown
        exp_alerts:
          - exp_labels: {severity: critical, dependency: postgres}
            exp_annotations: {summary: A service cannot use Postgres.}
      - eval_time: 9m
        alertname: AnabranchDependencyDown
        exp_alerts:
          - exp_labels: {severity: warning, dependency: redis}
            exp_annotations: {summary: A service cannot use redis.}

  - name: failures as a share of all replicas' work
    interval: 1m
    input_series:
      - {series: 'anabranch_turns_total{status="done", instance="a"}', values: 0+90x20}
      - {series: 'anabranch_turns_total{status="failed", instance="b"}', values: 0+10x20}
      - {series: 'anabranch_http_requests_total{service="gateway", status="404"}', values: 0+80x20}
      - {series: 'anabranch_http_requests_total{service="gateway", status="503"}', values: 0+20x20}
      - {series: 'anabranch_http_requests_total{service="indexer", status="503"}', values: 0+500x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: AnabranchTurnsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 10% of turns fail.}
      - eval_time: 15m
        alertname: AnabranchRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 20% of requests get a 5xx.}

  - name: a single failure on a quiet night
    interval: 1m
    input_series:
      - {series: 'anabranch_turns_total{status="failed"}', values: 0x10 1x10}
      - {series: 'anabranch_http_requests_total{service="gateway", status="500"}', values: 0x10 1x10}
    alert_rule_test:
      - {eval_time: 16m, alertname: AnabranchTurnsFailing}
      - {eval_time: 16m, alertname: AnabranchRequestsFailing}

  - name: a provider that keeps failing, and one that stumbles
    interval: 1m
    input_series:
      - {series: 'anabranch_model_errors_total{model="a", code="model_quota"}', values: 0+5x20}
      - {series: 'anabranch_model_errors_total{model="b", code="model_timeout"}', values: 0x9 2x10}
    alert_rule_test:
      - eval_time: 18m
        alertname: AnabranchModelErrors
        exp_alerts:
          - exp_labels: {severity: warning, model: a, code: model_quota}
            exp_annotations: {summary: Calls to a keep failing with model_quota.}

  - name: a takeover, but not the restart of the process that counted it
    interval: 1m
    input_series:
      - {series: anabranch_takeovers_total, values: 0x4 7x14 0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: AnabranchTakeovers
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A worker died or stalled, and its turns were taken over."}
      - {eval_time: 22m, alertname: AnabranchTakeovers}

  - name: a queue that turns slow
    interval: 1m
    input_series:
      - {series: 'anabranch_queue_wait_seconds_bucket{le="0.1"}', values: 0+10x10 100x15}
      - {series: 'anabranch_queue_wait_seconds_bucket{le="10"}', values: 0+10x25}
      - {series: 'anabranch_queue_wait_seconds_bucket{le="+Inf"}', values: 0+10x25}
    alert_rule_test:
      - {eval_time: 10m, alertname: AnabranchQueueSlow}
      - eval_time: 20m
        alertname: AnabranchQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Turns wait for a worker. Add workers.}

  - name: one overworked replica beside an idle one
    interval: 1m
    input_series:
      - {series: 'anabranch_event_loop_lag_seconds_bucket{service="worker", instance="a", le="0.1"}', values: 0x15}
      - {series: 'anabranch_event_loop_lag_seconds_bucket{service="worker", instance="a", le="1"}', values: 0+60x15}
      - {series: 'anabranch_event_loop_lag_seconds_bucket{service="worker", instance="a", le="+Inf"}', values: 0+60x15}
      - {series: 'anabranch_event_loop_lag_seconds_bucket{service="worker", instance="b", le="0.1"}', values: 0+120x15}
      - {series: 'anabranch_event_loop_lag_seconds_bucket{service="worker", instance="b", le="+Inf"}', values: 0+120x15}
      - {series: 'anabranch_db_pool_in_use{service="worker", instance="a"}', values: 10x15}
      - {series: 'anabranch_db_pool_size{service="worker", instance="a"}', values: 11x15}
      - {series: 'anabranch_db_pool_in_use{service="worker", instance="b"}', values: 0x10 11 0x4}
      - {series: 'anabranch_db_pool_size{service="worker", instance="b"}', values: 11x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: AnabranchEventLoopSlow
        exp_alerts:
          - exp_labels: {severity: warning, service: worker, instance: a}
            exp_annotations: {summary: The worker at a is short of CPU.}
      - eval_time: 12m
        alertname: AnabranchPoolBusy
        exp_alerts:
          - exp_labels: {severity: warning, service: worker, instance: a}
            exp_annotations: {summary: The worker at a waits for Postgres connections.}

  - name: an import that is worked off, and then sticks
    interval: 1m
    input_series:
      - {series: 'anabranch_index_pending{instance="leader"}', values: 0x10 900-20x30 300x25}
      - {series: 'anabranch_index_pending{instance="other"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 21m, alertname: AnabranchIndexBehind}
      - {eval_time: 40m, alertname: AnabranchIndexBehind}
      - eval_time: 65m
        alertname: AnabranchIndexBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "300 notes wait for the index, and the backlog is not shrinking."}

  - name: one webhook that fails now and then, and one that stays down
    interval: 1m
    input_series:
      - {series: 'anabranch_webhook_oldest_pending_seconds{webhook="flaky", instance="a"}', values: 0+60x10 0+60x10}
      - {series: 'anabranch_webhook_oldest_pending_seconds{webhook="down", instance="a"}', values: 0+60x21}
      - {series: 'anabranch_webhook_oldest_pending_seconds{webhook="down", instance="b"}', values: 0+60x21}
    alert_rule_test:
      - {eval_time: 14m, alertname: AnabranchWebhookBehind}
      - eval_time: 20m
        alertname: AnabranchWebhookBehind
        exp_alerts:
          - exp_labels: {severity: warning, webhook: down}
            exp_annotations: {summary: The webhook down has a delivery that is over 15 minutes late.}

  - name: a burst of schedules that passes, and then runs that find no room
    interval: 1m
    input_series:
      - {series: 'anabranch_schedule_overdue_seconds{instance="a"}', values: 0+60x9 0+60x20}
      - {series: 'anabranch_schedule_overdue_seconds{instance="b"}', values: 0+60x9 0+60x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: AnabranchSchedulesBehind}
      - eval_time: 25m
        alertname: AnabranchSchedulesBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A schedule's run has been due for over 10 minutes, and has not started."}
