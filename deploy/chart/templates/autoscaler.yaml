{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "convlane.name" . }}
  labels: {{- include "convlane.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "convlane.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: convlane_mean_queue_seconds }
        target: { type: AverageValue, averageValue: {{ .Values.autoscaling.queueMilliseconds }}m }
  # Queue time is not proportional to load: it is near zero until a GPU is full, and then it soars.
  # So take small steps, and let clients find each new replica before the next.
  behavior:
    scaleUp:
      policies:
        - { type: Percent, value: 50, periodSeconds: 120 }
    scaleDown:
      policies:
        - { type: Pods, value: 1, periodSeconds: 300 }
{{- end }}
