# Apart from alerts.test.yml, since it spans a day and so needs longer steps.
rule_files: [alerts.yml]
evaluation_interval: 15m

tests:
  - name: a surge, beside a model that is always busy and one that is hardly used
    interval: 1m
    input_series:
      - {series: 'anabranch_tokens_total{model="a"}', values: 0+10000x1500 15000000+100000x60}
      - {series: 'anabranch_tokens_total{model="b"}', values: 0+100000x1560}
      - {series: 'anabranch_tokens_total{model="c"}', values: 0x1500 0+1000x60}
    alert_rule_test:
      - eval_time: 26h
        alertname: AnabranchTokenSurge
        exp_alerts:
          - exp_labels: {severity: warning, model: a}
            exp_annotations: {summary: a uses over three times the tokens of this hour yesterday.}
