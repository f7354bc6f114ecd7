{{/*
Names and labels. A template that takes a list takes the root context, and then the component:
scheduler, worker, gateway, dashboard, test or uninstall.
*/}}

{{/* Truncated so that a component's name still fits in 63 characters. */}}
{{- define "boxfleet.fullname" -}}
{{- $usual := ternary .Release.Name (print .Release.Name "-boxfleet") (contains "boxfleet" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "boxfleet.name" -}}
{{ include "boxfleet.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "boxfleet.sandboxNamespace" -}}
{{ .Values.sandboxes.namespace | default (print (trunc 53 .Release.Namespace) "-sandboxes") }}
{{- end }}

{{- define "boxfleet.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
{{ $image.repository }}@{{ $image.digest }}
{{- else -}}
{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end }}

{{- define "boxfleet.selector" -}}
app.kubernetes.io/name: boxfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- range rest . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "boxfleet.labels" -}}
{{- $root := first . -}}
{{ include "boxfleet.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Metadata in the release's namespace. It ends with the labels, so that callers can add more. */}}
{{- define "boxfleet.metadata" -}}
name: {{ ternary (include "boxfleet.name" .) (include "boxfleet.fullname" (first .)) (gt (len .) 1) }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "boxfleet.labels" . | nindent 2 }}
{{- end }}

{{/* Metadata in the sandboxes' namespace. */}}
{{- define "boxfleet.sandboxMetadata" -}}
name: {{ include "boxfleet.name" . }}
namespace: {{ include "boxfleet.sandboxNamespace" (first .) | quote }}
labels:
  {{- include "boxfleet.labels" (list (first .)) | nindent 2 }}
{{- end }}

{{/* Gives a component's account its Role. Takes a dict: root, component, and one of the last two templates. */}}
{{- define "boxfleet.roleBinding" -}}
{{- $who := list .root .component -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include .metadata $who | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "boxfleet.name" $who }}
subjects:
  - kind: ServiceAccount
    name: {{ include "boxfleet.name" $who }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
