{{- $labels := merge (include "convlane.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "convlane.name" . }}
  labels: {{ toJson $labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "convlane.selector" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - { port: metrics, interval: 15s }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "convlane.name" . }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "convlane.name" . }}-dashboard
  labels: {{- include "convlane.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  convlane.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
