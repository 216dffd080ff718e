# Rules over the /metrics of `tailsight serve`. Alerts on a budget come from the server itself.
# TailsightDown expects the scrape job to be named "tailsight".
groups:
  - name: tailsight-stages
    rules:
      - record: endpoint:tailsight_requests:rate5m
        expr: sum by (service, endpoint) (rate(tailsight_request_duration_seconds_count[5m]))
      - record: endpoint:tailsight_request_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum by (service, endpoint, le) (rate(tailsight_request_duration_seconds_bucket[5m])))
      - record: stage:tailsight_critical_path_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum by (service, endpoint, stage, le) (rate(tailsight_stage_critical_path_seconds_bucket[5m])))
      # An endpoint's shares add up to 1.
      - record: stage:tailsight_critical_path:share_5m
        expr: |
          sum by (service, endpoint, stage) (rate(tailsight_stage_critical_path_seconds_sum[5m]))
          / ignoring (stage) group_left
          sum by (service, endpoint) (rate(tailsight_request_duration_seconds_sum[5m]))

  - name: tailsight-health
    rules:
      - alert: TailsightDown
        expr: up{job="tailsight"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Tailsight at {{ $labels.instance }} does not answer, so no budget is watched."
      - alert: TailsightRefusesSpans
        expr: rate(tailsight_refusals_total{reason!="not_traces"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tailsight at {{ $labels.instance }} refuses exports: {{ $labels.reason }}."
      - alert: TailsightStoreFails
        expr: rate(tailsight_store_failures_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store of Tailsight at {{ $labels.instance }} fails. Check its disk."
      - alert: TailsightFallsBehind
        expr: tailsight_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tailsight at {{ $labels.instance }} gets spans faster than it can summarise them."
      - alert: TailsightCannotNotify
        expr: rate(tailsight_notification_failures_total[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tailsight at {{ $labels.instance }} cannot deliver its alerts."
