# Balances connections. It leaves out the metrics, which have neither TLS nor a token.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "convlane.name" . }}
  labels: {{- include "convlane.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "convlane.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 8001
      targetPort: grpc
      {{- if not .Values.tls.secretName }}
      appProtocol: kubernetes.io/h2c
      {{- end }}
    - { name: http, port: 8000, targetPort: http }
---
# Names every ready replica, for clients that balance their own calls, and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "convlane.name" . }}-headless
  labels: {{- include "convlane.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector: {{- include "convlane.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 8001, targetPort: grpc }
    - { name: http, port: 8000, targetPort: http }
    - { name: metrics, port: 8002, targetPort: metrics }
