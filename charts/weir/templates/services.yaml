{{- $tls := .Values.tls.enabled }}
apiVersion: v1
kind: Service
{{ include "weir.metadata" (list . "extauthz") }}
spec:
  selector: {{- include "weir.selector" (list . "extauthz") | nindent 4 }}
  ports:
    - {name: grpc, port: 9191, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9192, targetPort: metrics, appProtocol: http}
---
# For an Envoy that finds replicas by DNS, so that it can keep each client on one of them.
apiVersion: v1
kind: Service
{{ include "weir.metadata" (list . "extauthz-headless" "extauthz") }}
spec:
  clusterIP: None
  selector: {{- include "weir.selector" (list . "extauthz") | nindent 4 }}
  ports:
    - {name: grpc, port: 9191, targetPort: grpc, appProtocol: grpc}
---
apiVersion: v1
kind: Service
{{ include "weir.metadata" (list . "policyd") }}
spec:
  selector: {{- include "weir.selector" (list . "policyd") | nindent 4 }}
  ports:
    - {name: grpc, port: 8181, targetPort: grpc, appProtocol: {{ ternary "tls" "grpc" $tls }}}
    - {name: http, port: 8180, targetPort: http, appProtocol: {{ ternary "https" "http" $tls }}}
    - {name: metrics, port: 8182, targetPort: metrics, appProtocol: http}
{{- if not .Values.redis.external.url }}
---
apiVersion: v1
kind: Service
{{ include "weir.metadata" (list . "redis") }}
spec:
  selector: {{- include "weir.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis, appProtocol: tcp}
{{- end }}
