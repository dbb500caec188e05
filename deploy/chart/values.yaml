image:
  repository: "" # Required: where you pushed the image.
  tag: "" # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Such as [{name: registry}].

replicas: 2 # Not used with autoscaling.

# cuda or cudnn takes one GPU for each replica, and fails to start without it. cpu takes none.
backend: cuda
gpuResource: nvidia.com/gpu
runtimeClassName: ""

models:
  # Required: any volume that user 10001 can read, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  subPath: ""
  loadSeconds: 600 # A replica that is not serving by then is restarted.

# More of the server's flags, such as {max-requests: 512, model-control: true}.
flags: {}

maxConnectionAgeSeconds: 60 # Clients then look the service up again, and find new replicas.
drainDelaySeconds: 10 # A stopping replica goes on serving while it is taken out of the service.
graceSeconds: 25 # Then its admitted requests have this long.

tls:
  secretName: "" # A Secret with tls.crt and tls.key.
  clientAuth: false # Admit only clients signed by that Secret's ca.crt.
tokenSecretName: "" # A Secret with the key "token".

service:
  type: ClusterIP
  annotations: {}

# Needs prometheus-adapter with deploy/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  queueMilliseconds: 5 # The mean wait to aim for.

monitoring:
  enabled: false # A ServiceMonitor and a PrometheusRule, for the Prometheus operator.
  labels: {} # Those that your Prometheus selects them by.
  dashboard: false # A ConfigMap for Grafana's sidecar.

maxUnavailable: 1 # In the disruption budget.
# With no spare GPU a new pod cannot start first: use {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}.
strategy: {}

resources:
  requests: { cpu: "2", memory: 4Gi }
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
