{{- if not .Values.credentials.existingSecret }}
{{- $name := include "weir.credentialsSecret" . }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- /* A list is empty, rather than a list of nothing, only where Helm has no cluster to ask. */}}
{{- if and (not $data) .Release.IsUpgrade (lookup "v1" "Service" .Release.Namespace "") }}
{{- fail (printf "the Secret %s is missing, and new credentials would make queued webhooks unreadable: restore it, or set credentials.existingSecret" $name) }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "weir.metadata" (list . "credentials") }}
  annotations:
    # The database is of little use without them, and it is kept too.
    helm.sh/resource-policy: keep
# Rendered without a cluster, the values differ each time. This makes the API server refuse them.
immutable: true
data:
  {{- if $data }}
  {{- toYaml $data | nindent 2 }}
  {{- else }}
  {{- range list "admin-token" "api-key" "redis-password" "webhook-key" }}
  {{ . }}: {{ randAlphaNum 43 | b64enc }}
  {{- end }}
  webhook-signing-secret: {{ print "whsec_" (randBytes 32) | b64enc }}
  {{- end }}
{{- end }}
