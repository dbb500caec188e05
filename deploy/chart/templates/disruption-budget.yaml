apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "convlane.name" . }}
  labels: {{- include "convlane.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "convlane.selector" . | nindent 6 }}
