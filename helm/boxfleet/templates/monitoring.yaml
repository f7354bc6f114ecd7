{{- $monitoring := .Values.monitoring -}}
{{- if $monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "boxfleet.metadata" (list .) | nindent 2 }}
    {{- with $monitoring.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "boxfleet.selector" (list .) | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [gateway, scheduler, worker]}
  endpoints:
    - {port: http, path: /metrics, interval: {{ $monitoring.serviceMonitor.interval }}}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "boxfleet.metadata" (list .) | nindent 2 }}
    {{- with $monitoring.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- /* Each series is narrowed to this fleet, or every release would alert for all of them. */}}
  {{- $rules := regexReplaceAll `(boxfleet_\w+)(?:\{([^}]*)\})?` (.Files.Get "files/alerts.yaml") (printf `${1}{namespace=%q,${2}}` .Release.Namespace) }}
  {{- $rules | replace ",}" "}" | nindent 2 }}
{{- end }}
{{- if $monitoring.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "boxfleet.metadata" (list . "grafana") | nindent 2 }}
    {{- with $monitoring.grafanaDashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  boxfleet.json: {{ .Files.Get "files/grafana.json" | toJson }}
{{- end }}
