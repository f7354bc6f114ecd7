{{/* How the daemons log in to Kafka. */}}

{{/* kafka.sasl.oauth.method, whose parent is missing after an upgrade with --reuse-values. */}}
{{- define "boxfleet.oauthMethod" -}}
{{ (.Values.kafka.sasl.oauth).method | default "" }}
{{- end }}

{{/* Takes the root context and a component. "true" or nothing. */}}
{{- define "boxfleet.usesKafka" -}}
{{ if has (last .) (list "scheduler" "gateway" "test") }}true{{ end }}
{{- end }}

{{/* The properties other than those of boxfleet.secrets. Takes the same. */}}
{{- define "boxfleet.kafkaSecurity" -}}
{{- $kafka := (first .).Values.kafka -}}
{{- $oauth := $kafka.sasl.oauth -}}
{{- $method := include "boxfleet.oauthMethod" (first .) -}}
{{- $tls := or $kafka.tls.enabled $kafka.tls.existingSecret (eq $method "aws_msk_iam") -}}
{{- if or $kafka.sasl.existingSecret $method }}
security.protocol: {{ if $tls }}sasl_ssl{{ else }}sasl_plaintext{{ end }}
sasl.mechanism: {{ if $method }}OAUTHBEARER{{ else }}{{ $kafka.sasl.mechanism }}{{ end }}
{{- else if $tls }}
security.protocol: ssl
{{- end }}
{{- if eq $method "oidc" }}
sasl.oauthbearer.method: oidc
sasl.oauthbearer.token.endpoint.url: {{ quote $oauth.tokenEndpoint }}
{{- with $oauth.scope }}
sasl.oauthbearer.scope: {{ quote . }}
{{- end }}
{{- else if eq $method "aws_msk_iam" }}
sasl.oauthbearer.method: aws_msk_iam
{{- with $oauth.region }}
sasl.oauthbearer.aws.region: {{ quote . }}
{{- end }}
{{- else if and (eq $method "serviceAccount") (include "boxfleet.usesKafka" .) }}
sasl.oauthbearer.token.file: /etc/boxfleet/kafka-token
{{- end }}
{{- end }}

{{/* {PROPERTY: its ...Key}, in JSON, for the keys of kafka.sasl.existingSecret. */}}
{{- define "boxfleet.kafkaLoginKeys" -}}
{{- $sasl := .Values.kafka.sasl -}}
{{- $method := include "boxfleet.oauthMethod" . -}}
{{- if eq $method "oidc" -}}
  {{- dict
    "sasl.oauthbearer.client.id.file" ($sasl.oauth.clientIdKey | default "client-id")
    "sasl.oauthbearer.client.secret.file" ($sasl.oauth.clientSecretKey | default "client-secret") | toJson -}}
{{- else if eq $method "token" -}}
  {{- dict "sasl.oauthbearer.token.file" ($sasl.oauth.tokenKey | default "token") | toJson -}}
{{- else -}}
  {{- dict "sasl.username.file" $sasl.usernameKey "sasl.password.file" $sasl.passwordKey | toJson -}}
{{- end -}}
{{- end }}

{{/* As boxfleet.check's own: {MESSAGE: whether it applies}, in JSON. */}}
{{- define "boxfleet.oauthFaults" -}}
{{- $sasl := .Values.kafka.sasl -}}
{{- $method := include "boxfleet.oauthMethod" . -}}
{{- dict
  "kafka.sasl.existingSecret is required with this oauth.method: the Secret with the client's id and secret, or the token"
    (and (has $method (list "oidc" "token")) (not $sasl.existingSecret))
  "kafka.sasl.mechanism has no effect without kafka.sasl.existingSecret. For tokens or MSK's IAM, set kafka.sasl.oauth.method"
    (and (ne $sasl.mechanism "PLAIN") (not $sasl.existingSecret) (not $method))
  "kafka.sasl.existingSecret is not used with this oauth.method"
    (and (has $method (list "serviceAccount" "aws_msk_iam")) $sasl.existingSecret)
  "kafka.sasl.oauth.tokenEndpoint is required: the URL at which the provider issues tokens"
    (and (eq $method "oidc") (not $sasl.oauth.tokenEndpoint))
  "kafka.sasl.oauth.audience is required, or the brokers would get a token for the cluster's API"
    (and (eq $method "serviceAccount") (not $sasl.oauth.audience))
  | toJson -}}
{{- end }}
