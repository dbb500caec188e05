{{- $resources := deepCopy .Values.resources }}
{{- $tolerations := .Values.tolerations }}
{{- if ne .Values.backend "cpu" }}
  {{- $resources = merge $resources (dict "limits" (dict .Values.gpuResource 1)) }}
  {{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- if not .Values.models.volume }}
  {{- fail "models.volume is required, as in --set models.volume.persistentVolumeClaim.claimName=models" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "convlane.name" . }}
  labels: {{- include "convlane.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy: {{ toJson .Values.strategy }}
  progressDeadlineSeconds: {{ add .Values.models.loadSeconds 600 }}
  selector:
    matchLabels: {{- include "convlane.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "convlane.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # A Service's variables, such as CONVLANE_PORT, would be taken for flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.graceSeconds 5 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson $tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "convlane.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: "{{ required "image.repository is required: where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "convlane.args" . | trim | nindent 12 }}
          {{- if ne .Values.backend "cpu" }}
          env:
            # "video" is for the hardware JPEG decoder.
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility,video" }
          {{- end }}
          ports:
            - { name: grpc, containerPort: 8001 }
            - { name: http, containerPort: 8000 }
            - { name: metrics, containerPort: 8002 }
          startupProbe: {{- include "convlane.probe" "live" | nindent 12 }}
            periodSeconds: 2
            failureThreshold: {{ div .Values.models.loadSeconds 2 }}
          readinessProbe: {{- include "convlane.probe" "ready" | nindent 12 }}
            periodSeconds: 5
          livenessProbe: {{- include "convlane.probe" "live" | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, subPath: {{ quote .Values.models.subPath }}, readOnly: true }
            {{- if .Values.tls.secretName }}
            - { name: tls, mountPath: /secrets/tls, readOnly: true }
            {{- end }}
            {{- if .Values.tokenSecretName }}
            - { name: token, mountPath: /secrets/token, readOnly: true }
            {{- end }}
      volumes:
        - {{ merge (dict "name" "models") .Values.models.volume | toJson }}
        {{- with .Values.tls.secretName }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .Values.tokenSecretName }}
        - { name: token, secret: { secretName: {{ quote . }} } }
        {{- end }}
