{{- if .Values.dashboard.enabled -}}
{{- $service := include "boxfleet.name" (list . "dashboard") -}}
{{- $full := print $service "." .Release.Namespace -}}
{{- $flags := list -}}
{{- range concat (list $service $full (print $full ".svc") (print $full ".svc.cluster.local")) .Values.dashboard.allowHosts -}}
  {{- $flags = append $flags (print "--allow-host=" .) -}}
{{- end -}}
{{- /* The dashboard stays ready while Redis is down, so that the page can say so. */ -}}
{{ include "boxfleet.daemon" (dict
  "root" .
  "component" "dashboard"
  "port" 8080
  "stopSeconds" 10
  "readyPath" "/healthz"
  "flags" $flags) }}
{{- end }}
