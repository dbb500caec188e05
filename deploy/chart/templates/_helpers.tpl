{{/* Short enough for "-headless" to follow. */}}
{{- define "convlane.name" -}}
{{- contains "convlane" .Release.Name | ternary .Release.Name (print .Release.Name "-convlane") | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "convlane.selector" -}}
app.kubernetes.io/name: convlane
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "convlane.labels" -}}
{{ include "convlane.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes "live" or "ready". Not over gRPC, since the kubelet's probe for that cannot speak TLS. */}}
{{- define "convlane.probe" -}}
httpGet: { path: /v2/health/{{ . }}, port: metrics }
timeoutSeconds: 2
{{- end }}

{{/* The server's arguments. */}}
{{- define "convlane.args" -}}
{{- $flags := dict "host" "0.0.0.0" "http-port" 8000 "port" 8001 "metrics-port" 8002 "models" "/models"
      "backend" .Values.backend "max-connection-age" .Values.maxConnectionAgeSeconds
      "drain-delay" .Values.drainDelaySeconds "grace" .Values.graceSeconds }}
{{- if .Values.tls.secretName }}
  {{- $flags = merge $flags (dict "tls-cert" "/secrets/tls/tls.crt" "tls-key" "/secrets/tls/tls.key") }}
{{- end }}
{{- if .Values.tls.clientAuth }}
  {{- $_ := required "tls.clientAuth needs tls.secretName" .Values.tls.secretName }}
  {{- $_ := set $flags "tls-client-ca" "/secrets/tls/ca.crt" }}
{{- end }}
{{- if .Values.tokenSecretName }}
  {{- $_ := set $flags "token-file" "/secrets/token/token" }}
{{- end }}
{{- range $name, $value := .Values.flags }}
  {{- if hasKey $flags $name }}
    {{- fail (printf "flags.%s: the chart sets this flag itself; see values.yaml" $name) }}
  {{- end }}
  {{- $_ := set $flags $name $value }}
{{- end }}
{{- range $name, $value := $flags }}
{{- /* Through JSON, or a large number would be written with an exponent. */}}
- {{ printf "--%s=%s" $name (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- end }}
{{- end }}
