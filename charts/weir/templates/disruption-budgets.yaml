{{- /* maxUnavailable never blocks the draining of a node, even with one replica. */}}
{{- range $component := list "extauthz" "policyd" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "weir.metadata" (list $ $component) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "weir.selector" (list $ $component) | nindent 6 }}
{{- end }}
