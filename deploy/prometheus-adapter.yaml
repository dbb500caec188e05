# Values for the prometheus-adapter chart: the metric that convlane's autoscaler reads.
rules:
  custom:
    # Every pod has this series from its start, so one that has had no request reports 0.
    - seriesQuery: convlane_requests_in_flight{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name:
        matches: ^convlane_requests_in_flight$
        as: convlane_mean_queue_seconds
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(convlane_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m]))
        / (sum by (<<.GroupBy>>) (rate(convlane_queue_duration_seconds_count{<<.LabelMatchers>>}[1m])) > 0)
        or 0 * sum by (<<.GroupBy>>) (convlane_requests_in_flight{<<.LabelMatchers>>})
