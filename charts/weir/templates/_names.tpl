{{/* The prefix of every name. It leaves room for "-extauthz-headless" within 63 characters. */}}
{{- define "weir.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-weir") (contains "weir" .Release.Name) -}}
{{- if or (gt (len $name) 45) (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) -}}
{{- fail (printf "the release name %q must start with a letter, have no dot, and be at most 40 characters long: Services are named after it" .Release.Name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The next four take (list $ COMPONENT). */}}
{{- define "weir.host" -}}
{{ include "weir.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | replace "+" "_" | trunc 63 | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* A third item, between the two, replaces the component in the name. It ends inside the labels. */}}
{{- define "weir.metadata" -}}
metadata:
  name: {{ include "weir.name" (first .) }}-{{ index . 1 }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- include "weir.labels" . | nindent 4 }}
{{- end -}}

{{- define "weir.credentialsSecret" -}}
{{ .Values.credentials.existingSecret | default (print (include "weir.name" .) "-credentials") }}
{{- end -}}

{{- define "weir.generatedTLSSecret" -}}
{{ include "weir.name" . }}-tls-{{ int .Values.tls.generation }}
{{- end -}}

{{- define "weir.claim" -}}
{{ .Values.policyd.persistence.existingClaim | default (print (include "weir.name" .) "-data") }}
{{- end -}}

{{- define "weir.redisURL" -}}
{{- $own := printf "%s://%s:6379" (ternary "rediss" "redis" .Values.tls.enabled) (include "weir.host" (list . "redis")) -}}
{{ .Values.redis.external.url | default $own }}
{{- end -}}

{{/* The label matchers of what the ServiceMonitor scrapes. Single quotes suit both YAML and JSON. */}}
{{- define "weir.targets" -}}
namespace='{{ .Release.Namespace }}',job=~'{{ include "weir.name" . }}-(extauthz|policyd)'
{{- end -}}
