{{- if not .Values.redis.external.url }}
{{- $this := list . "redis" }}
{{- /* The stream is trimmed once a second, by an estimate, so it needs room to overshoot. */}}
{{- $maxmemory := add (div (mul .Values.redis.streamSizeMiB 3) 2) 32 }}
{{- $memory := add (div (mul $maxmemory 5) 4) 32 }}
{{- $cli := `REDISCLI_AUTH=$(cat "$WEIR_REDIS_PASSWORD_FILE") redis-cli -e -s /tmp/redis.sock` }}
apiVersion: apps/v1
kind: Deployment
{{ include "weir.metadata" $this }}
spec:
  replicas: 1
  # Two at once would be two streams, and policyd would read only one.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "weir.selector" $this | nindent 6 }}
  template:
    metadata: {{- include "weir.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "weir.pod" $this | nindent 6 }}
      containers:
        - image: {{ quote .Values.redis.image }}
          # Nothing is saved: a batch stays here only until policyd has stored it. When memory is
          # full, writes are refused and wait in extauthz, whereas eviction would drop the whole stream.
          command:
            - sh
            - -ec
            - >-
              password=$(cat "$WEIR_REDIS_PASSWORD_FILE");
              exec redis-server --requirepass "${password:?redis-password is empty}"
              --bind '*' '-::*' --unixsocket /tmp/redis.sock --dir /tmp --save ''
              --maxmemory {{ $maxmemory }}mb --maxmemory-policy noeviction
              {{- if .Values.tls.enabled }}
              --port 0 --tls-port 6379 --tls-cert-file "$WEIR_TLS_CERT" --tls-key-file "$WEIR_TLS_KEY"
              {{ ternary `--tls-ca-cert-file "$WEIR_TLS_CLIENT_CA"` "--tls-auth-clients no" .Values.tls.mutual }}
              {{- else }}
              --port 6379
              {{- end }}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: {{ quote .Values.redis.cpu }}, memory: {{ $memory }}Mi}
            limits: {memory: {{ $memory }}Mi}
          livenessProbe:
            exec:
              {{- if .Values.tls.existingSecrets.redis }}
              # Redis reads a renewed certificate only when told to.
              command: [sh, -c, {{ print $cli ` config set tls-cert-file "$WEIR_TLS_CERT"; ` $cli " ping" | quote }}]
              {{- else }}
              command: [sh, -c, {{ print $cli " ping" | quote }}]
              {{- end }}
            timeoutSeconds: 5
          readinessProbe:
            exec:
              command: [sh, -c, {{ print $cli " ping" | quote }}]
            periodSeconds: 2
            timeoutSeconds: 5
          {{- include "weir.container" $this | nindent 10 }}
{{- end }}
