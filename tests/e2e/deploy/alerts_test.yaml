# For `promtool test rules`. Samples are a minute apart.
rule_files: [../../../deploy/chart/files/alerts.yaml]

tests:
  - name: replicas go down one after the other
    interval: 1m
    input_series:
      - { series: 'up{job="convlane", instance="a"}', values: 1 0x20 }
      - { series: 'up{job="convlane", instance="b"}', values: 1x10 0x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: ConvlaneReplicaDown }
      - eval_time: 8m
        alertname: ConvlaneReplicaDown
        exp_alerts:
          - exp_labels: { severity: warning, job: convlane, instance: a }
            exp_annotations:
              summary: a does not answer Prometheus. Its log says why it stopped.
      - { eval_time: 8m, alertname: ConvlaneDown }
      - eval_time: 13m
        alertname: ConvlaneDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No convlane server answers Prometheus. }

  - name: one model fails to load, and another only while it is copied
    interval: 1m
    input_series:
      - { series: 'convlane_model_load_failed{instance="a", model="bad", version="2"}', values: 1x20 }
      - { series: 'convlane_model_load_failed{instance="b", model="bad", version="2"}', values: 1x20 }
      - { series: 'convlane_model_load_failed{instance="a", model="copied", version="1"}', values: 0x3 1x2 0x20 }
    alert_rule_test:
      - { eval_time: 4m, alertname: ConvlaneModelFailed }
      - eval_time: 10m
        alertname: ConvlaneModelFailed
        exp_alerts:
          - exp_labels: { severity: warning, model: bad, version: "2" }
            exp_annotations:
              summary: Version 2 of bad does not load on 2 of the servers. `convlane models` says why.

  - name: the server's failures count, and the clients' do not
    interval: 1m
    input_series:
      - { series: 'convlane_requests_total{model="bad", status="OK"}', values: 0+90x20 }
      - { series: 'convlane_requests_total{model="bad", status="INTERNAL"}', values: 0+10x20 }
      - { series: 'convlane_requests_total{model="good", status="OK"}', values: 0+900x20 }
      - { series: 'convlane_requests_total{model="good", status="INTERNAL"}', values: 0+1x20 }
      - { series: 'convlane_requests_total{model="good", status="INVALID_ARGUMENT"}', values: 0+99x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvlaneErrors
        exp_alerts:
          - exp_labels: { severity: critical, model: bad }
            exp_annotations: { summary: 10% of the requests for bad fail in the server. }
      - { eval_time: 15m, alertname: ConvlaneOverloaded }
      - { eval_time: 15m, alertname: ConvlaneDroppingFrames }

  - name: overload
    interval: 1m
    input_series:
      - { series: 'convlane_requests_total{operation="filter", status="OK"}', values: 0+70x20 }
      - { series: 'convlane_requests_total{operation="filter", status="ABORTED"}', values: 0+10x20 }
      - { series: 'convlane_requests_total{operation="unknown", status="RESOURCE_EXHAUSTED"}', values: 0+20x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvlaneOverloaded
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 20% of requests are refused or expire. Add replicas, or raise the limit that the refusals name.
      - eval_time: 15m
        alertname: ConvlaneDroppingFrames
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: 10% of the frames for operations are dropped for newer ones. }
      - { eval_time: 15m, alertname: ConvlaneErrors }

  - name: one model queues
    interval: 1m
    input_series:
      - { series: 'convlane_queue_duration_seconds_bucket{model="slow", le="0.033"}', values: 0+98x20 }
      - { series: 'convlane_queue_duration_seconds_bucket{model="slow", le="0.066"}', values: 0+100x20 }
      - { series: 'convlane_queue_duration_seconds_bucket{model="slow", le="+Inf"}', values: 0+100x20 }
      - { series: 'convlane_queue_duration_seconds_bucket{model="quick", le="0.033"}', values: 0+100x20 }
      - { series: 'convlane_queue_duration_seconds_bucket{model="quick", le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: ConvlaneQueueing
        exp_alerts:
          - exp_labels: { severity: warning, model: slow }
            exp_annotations: { summary: The slowest 1% of the requests for slow wait over 49.5ms to run. }

  - name: a GPU fills
    interval: 1m
    input_series:
      - { series: 'convlane_gpu_memory_used_bytes{instance="a"}', values: 90x14 98x15 }
      - { series: 'convlane_gpu_memory_total_bytes{instance="a"}', values: 100x30 }
    alert_rule_test:
      - { eval_time: 14m, alertname: ConvlaneGpuMemoryFull }
      - eval_time: 28m
        alertname: ConvlaneGpuMemoryFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The GPU of a is 98% full. Lower --plan-cache, or serve fewer models.
