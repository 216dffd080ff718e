# promtool test rules deploy/prometheus-rules.test.yml
rule_files: [prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'tailsight_request_duration_seconds_sum{service="s",endpoint="e"}'
        values: 0+60x20
      - series: 'tailsight_stage_critical_path_seconds_sum{service="s",endpoint="e",stage="queue"}'
        values: 0+15x20
      - series: 'tailsight_refusals_total{instance="a",reason="overloaded"}'
        values: 0+1x20
      - series: 'tailsight_refusals_total{instance="a",reason="not_traces"}'
        values: 0+1x20
    promql_expr_test:
      - expr: stage:tailsight_critical_path:share_5m
        eval_time: 10m
        exp_samples:
          - labels: 'stage:tailsight_critical_path:share_5m{service="s",endpoint="e",stage="queue"}'
            value: 0.25
    alert_rule_test:
      - alertname: TailsightRefusesSpans
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: overloaded}
            exp_annotations: {summary: "Tailsight at a refuses exports: overloaded."}
