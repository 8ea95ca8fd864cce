# The alerts on webhooks, schedules, sub-agents, tools, plugins, erasure and the feed.
rule_files: [alerts.yml]

tests:
  - name: a delivery that was given up, but not one that will be tried again
    interval: 1m
    input_series:
      - {series: 'anabranch_webhook_attempts_total{webhook="crm", status="failed"}', values: 0x4 1x70}
      - {series: 'anabranch_webhook_attempts_total{webhook="mail", status="pending"}', values: 0+1x75}
    alert_rule_test:
      - {eval_time: 4m, alertname: AnabranchWebhookFailed}
      - eval_time: 6m
        alertname: AnabranchWebhookFailed
        exp_alerts:
          - exp_labels: {severity: warning, webhook: crm}
            exp_annotations: {summary: The webhook crm has a delivery that will not be tried again.}
      - {eval_time: 70m, alertname: AnabranchWebhookFailed}

  - name: failed runs and tasks as a share of those that started
    interval: 1m
    input_series:
      - {series: 'anabranch_schedule_runs_total{status="failed"}', values: 0+1x20}
      - {series: 'anabranch_schedule_runs_total{status="done"}', values: 0+1x20}
      - {series: 'anabranch_schedule_runs_total{status="skipped"}', values: 0+50x20}
      - {series: 'anabranch_sub_agents_total{outcome="failed"}', values: 0+1x20}
      - {series: 'anabranch_sub_agents_total{outcome="done"}', values: 0+1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: AnabranchSchedulesFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 50% of scheduled runs fail.}
      - eval_time: 15m
        alertname: AnabranchSubAgentsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 50% of sub-agents' tasks fail.}

  - name: a few failed runs and tasks among many
    interval: 1m
    input_series:
      - {series: 'anabranch_schedule_runs_total{status="failed"}', values: 0+1x20}
      - {series: 'anabranch_schedule_runs_total{status="done"}', values: 0+9x20}
      - {series: 'anabranch_sub_agents_total{outcome="failed"}', values: 0+1x20}
      - {series: 'anabranch_sub_agents_total{outcome="done"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: AnabranchSchedulesFailing}
      - {eval_time: 15m, alertname: AnabranchSubAgentsFailing}

  - name: a tool that mostly fails, but not a busy one with some errors or a rare one with one
    interval: 1m
    input_series:
      - {series: 'anabranch_tool_calls_total{tool="crm", outcome="error"}', values: 0+3x20}
      - {series: 'anabranch_tool_calls_total{tool="crm", outcome="ok"}', values: 0+1x20}
      - {series: 'anabranch_tool_calls_total{tool="busy", outcome="error"}', values: 0+3x20}
      - {series: 'anabranch_tool_calls_total{tool="busy", outcome="ok"}', values: 0+30x20}
      - {series: 'anabranch_tool_calls_total{tool="rare", outcome="error"}', values: 0x7 1x12}
    alert_rule_test:
      - eval_time: 15m
        alertname: AnabranchToolFailing
        exp_alerts:
          - exp_labels: {severity: warning, tool: crm}
            exp_annotations: {summary: 75% of calls to the tool crm fail.}

  - name: a hook that fails, but not one that blocks on purpose
    interval: 1m
    input_series:
      - {series: 'anabranch_hook_calls_total{hook="moderate", outcome="timeout"}', values: 0+1x20}
      - {series: 'anabranch_hook_calls_total{hook="redact", outcome="blocked"}', values: 0+9x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: AnabranchHookFailing
        exp_alerts:
          - exp_labels: {severity: critical, hook: moderate}
            exp_annotations: {summary: "The hook moderate fails or times out, which blocks what it checks."}

  - name: a thread that stays stuck, but not one that ends late
    interval: 1m
    input_series:
      - {series: 'anabranch_plugin_stuck_threads{service="worker", instance="a"}', values: 1x15}
      - {series: 'anabranch_plugin_stuck_threads{service="worker", instance="b"}', values: 0x8 1x6}
    alert_rule_test:
      - eval_time: 12m
        alertname: AnabranchPluginStuck
        exp_alerts:
          - exp_labels: {severity: warning, service: worker, instance: a}
            exp_annotations: {summary: A plugin's function does not return on the worker at a.}

  - name: one chat that could not be erased
    interval: 1m
    input_series:
      - {series: 'anabranch_erasures_failed_total{cause="retention"}', values: 0x4 1x10}
      - {series: 'anabranch_erasures_failed_total{cause="bin"}', values: 0x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: AnabranchErasuresFailing
        exp_alerts:
          - exp_labels: {severity: warning, cause: retention}
            exp_annotations: {summary: Chats that are due to be erased (retention) were left after an error.}

  - name: feeds that keep breaking, but not all of them once
    interval: 1m
    input_series:
      - {series: anabranch_broken_feeds_total, values: 0 500x29 501+1x30}
    alert_rule_test:
      - {eval_time: 17m, alertname: AnabranchFeedsBreaking}
      - eval_time: 50m
        alertname: AnabranchFeedsBreaking
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Feeds keep being closed because they may have lost events.}
