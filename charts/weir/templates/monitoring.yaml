{{- define "weir.monitoringMetadata" -}}
{{ include "weir.metadata" (list . "monitoring") }}
    {{- range $label, $value := .Values.monitoring.labels }}
    {{ quote $label }}: {{ quote $value }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "weir.monitoringMetadata" . }}
spec:
  selector:
    matchLabels:
      {{- omit (include "weir.selector" (list . "") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "weir.monitoringMetadata" . }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "SELECTOR" (include "weir.targets" .) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "weir.monitoringMetadata" . }}
    grafana_dashboard: "1"
data:
  {{ .Release.Namespace }}-{{ include "weir.name" . }}.json: |
    {{- .Files.Get "files/dashboard.json" | replace "SELECTOR" (include "weir.targets" .)
      | replace "RELEASE" (print .Release.Namespace "/" .Release.Name) | nindent 4 }}
{{- end }}
