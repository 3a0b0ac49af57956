{{- if and .Values.tls.enabled (not .Values.tls.existingSecrets.policyd) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "weir.generatedTLSSecret" .)).data }}
{{- if not $data }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (print (include "weir.name" .) "-policyd") }}
{{- if contains (include "weir.generatedTLSSecret" . | quote) (toJson $running) }}
{{- fail (printf "the Secret %s is missing, and running pods would not trust a new one of that name: raise tls.generation" (include "weir.generatedTLSSecret" .)) }}
{{- end }}
{{- /* All three are made at once, whether used or not, because the CA's key is thrown away. */}}
{{- $days := 3650 }}
{{- $ca := genCAWithKey (print (include "weir.generatedTLSSecret" .) " CA") $days (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) }}
{{- range $owner := list "policyd" "redis" "client" }}
{{- $host := include "weir.host" (list $ $owner) }}
{{- $names := list $host (print $host "." $.Values.clusterDomain) (trimSuffix ".svc" $host) (first (splitList "." $host)) }}
{{- $addresses := list }}
{{- if eq $owner "policyd" }}
{{- /* For kubectl port-forward. */}}
{{- $names = append $names "localhost" }}
{{- $addresses = list "127.0.0.1" "::1" }}
{{- end }}
{{- $pair := genSignedCertWithKey (print "weir-" $owner) $addresses $names $days $ca (genPrivateKey "ecdsa") }}
{{- $data = merge $data (dict (print $owner ".crt") (b64enc $pair.Cert) (print $owner ".key") (b64enc $pair.Key)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Secret
{{ include "weir.metadata" (list . (print "tls-" (int .Values.tls.generation)) "certificates") }}
# As with the credentials. A new tls.generation is a new Secret, which restarts the pods.
immutable: true
data: {{- toYaml $data | nindent 2 }}
{{- end }}
