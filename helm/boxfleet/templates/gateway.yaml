{{- if include "boxfleet.hasGateway" . -}}
{{- $gateway := .Values.gateway -}}
{{- $who := list . "gateway" -}}
{{- $api := include "boxfleet.name" (list . "api") -}}
{{- /* A gateway stops listening at SIGTERM, so that waits until the Service has dropped the pod. */ -}}
{{- $delay := 5 -}}
{{ include "boxfleet.daemon" (dict
  "root" .
  "component" "gateway"
  "port" 9464
  "morePorts" (dict "api" 8470)
  "flags" (list "--gateway-listen=:8470")
  "stopSeconds" (add (include "boxfleet.stopSeconds" .) $delay)
  "isScaled" $gateway.autoscaling.hpa.enabled
  "container" (dict "lifecycle" (dict "preStop" (dict "exec" (dict "command" (list "sleep" (toString $delay))))))) }}
---
# Apart from the Service of the metrics, which must not be published with it.
apiVersion: v1
kind: Service
metadata:
  {{- include "boxfleet.metadata" (list . "api") | nindent 2 }}
  {{- with $gateway.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $gateway.service.type }}
  selector:
    {{- include "boxfleet.selector" $who | nindent 4 }}
  ports:
    - name: api
      port: {{ $gateway.service.port }}
      targetPort: api
      appProtocol: {{ if $gateway.tls.existingSecret }}https{{ else }}http{{ end }}
{{- $ingress := $gateway.ingress }}
{{- if $ingress.enabled }}
{{- $hosts := list (list $ingress.host $ingress.tlsSecret) }}
{{- with include "boxfleet.previewDomain" . }}
  {{- $hosts = append $hosts (list (print "*." .) $ingress.previewTlsSecret) }}
{{- end }}
{{- $protocol := dict "nginx.ingress.kubernetes.io/backend-protocol" (ternary "HTTP" "HTTPS" (not $gateway.tls.existingSecret)) }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "boxfleet.metadata" $who | nindent 2 }}
  annotations:
    {{- mergeOverwrite $protocol ($ingress.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    {{- range $hosts }}
    - hosts: [{{ first . | quote }}]
      {{- with last . }}
      secretName: {{ quote . }}
      {{- end }}
    {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ first . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $api }}, port: {name: api}}
    {{- end }}
{{- end }}
{{- end }}
