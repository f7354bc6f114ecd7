{{/*
Secrets reach a daemon as files in /etc/boxfleet/secrets, each named after the setting that points
to it. A pod gets only those of the servers that it talks to.
*/}}

{{/* Takes the root context and a component. Gives {SETTING: {secret, key}} as JSON. */}}
{{- define "boxfleet.secrets" -}}
{{- $v := (first .).Values -}}
{{- $component := last . -}}
{{- $login := $v.redis.auth -}}
{{- if and (eq $component "dashboard") $v.dashboard.redisAuth.existingSecret -}}
  {{- $login = $v.dashboard.redisAuth -}}
{{- end -}}
{{- $wanted := dict -}}
{{- if has $component (list "scheduler" "gateway" "test") -}}
  {{- $_ := merge $wanted (dict
    "sasl.username.file" (list $v.kafka.sasl "usernameKey")
    "sasl.password.file" (list $v.kafka.sasl "passwordKey")
    "ssl.ca.location" (list $v.kafka.tls "caKey")
    "ssl.certificate.location" (list $v.kafka.tls "certKey")
    "ssl.key.location" (list $v.kafka.tls "keyKey")) -}}
{{- end -}}
{{- if has $component (list "scheduler" "worker" "gateway" "dashboard") -}}
  {{- $_ := merge $wanted (dict
    "redis_password_file" (list $login "passwordKey")
    "redis_sentinel_password_file" (list $login "sentinelPasswordKey")
    "redis_ca_file" (list $v.redis.tls "caKey")
    "redis_cert_file" (list $v.redis.tls "certKey")
    "redis_key_file" (list $v.redis.tls "keyKey")) -}}
{{- end -}}
{{- if has $component (list "worker" "gateway") -}}
  {{- $_ := merge $wanted (dict
    "s3_access_key_id_file" (list $v.s3.auth "accessKeyIdKey")
    "s3_secret_access_key_file" (list $v.s3.auth "secretAccessKeyKey")
    "s3_session_token_file" (list $v.s3.auth "sessionTokenKey")
    "s3_ca_file" (list $v.s3.tls "caKey")) -}}
{{- end -}}
{{- if eq $component "gateway" -}}
  {{- $_ := merge $wanted (dict
    "gateway_cert_file" (list $v.gateway.tls "certKey")
    "gateway_key_file" (list $v.gateway.tls "keyKey")) -}}
{{- end -}}
{{- $given := dict -}}
{{- range $setting, $place := $wanted -}}
  {{- $secret := (first $place).existingSecret -}}
  {{- $key := get (first $place) (last $place) -}}
  {{- if and $secret $key }}{{ $_ := set $given $setting (dict "secret" $secret "key" $key) }}{{ end -}}
{{- end -}}
{{- toJson $given -}}
{{- end }}
