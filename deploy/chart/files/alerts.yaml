# Prometheus rules, for servers scraped as the job "convlane".
groups:
  - name: convlane
    rules:
      - alert: ConvlaneDown
        expr: absent(up{job="convlane"} == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No convlane server answers Prometheus.

      - alert: ConvlaneReplicaDown
        expr: up{job="convlane"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus. Its log says why it stopped."

      - alert: ConvlaneModelFailed
        expr: count by (namespace, model, version) (convlane_model_load_failed == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} does not load on {{ $value }} of the servers. `convlane models` says why."

      # A client's own mistakes, such as INVALID_ARGUMENT and NOT_FOUND, raise nothing.
      - alert: ConvlaneErrors
        expr: >-
          sum by (namespace, model) (rate(convlane_requests_total{status=~"INTERNAL|UNKNOWN|DATA_LOSS|UNAVAILABLE"}[5m]))
          / sum by (namespace, model) (rate(convlane_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests for {{ or $labels.model "operations" }} fail in the server.'

      - alert: ConvlaneOverloaded
        expr: >-
          sum by (namespace) (rate(convlane_requests_total{status=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
          / sum by (namespace) (rate(convlane_requests_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused or expire. Add replicas, or raise the limit that the refusals name."

      - alert: ConvlaneDroppingFrames
        expr: >-
          sum by (namespace, model) (rate(convlane_requests_total{status="ABORTED"}[5m]))
          / sum by (namespace, model) (rate(convlane_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the frames for {{ or $labels.model "operations" }} are dropped for newer ones.'

      # 33 ms is a frame's time at 30 a second.
      - alert: ConvlaneQueueing
        expr: >-
          histogram_quantile(0.99, sum by (namespace, model, le) (rate(convlane_queue_duration_seconds_bucket[5m])))
          > 0.033
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The slowest 1% of the requests for {{ or $labels.model "operations" }} wait over {{ $value | humanizeDuration }} to run.'

      - alert: ConvlaneGpuMemoryFull
        expr: convlane_gpu_memory_used_bytes / convlane_gpu_memory_total_bytes > 0.95
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The GPU of {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Lower --plan-cache, or serve fewer models."
