{{- $profiles := include "boxfleet.profiles" . | fromYaml | keys | sortAlpha -}}
apiVersion: v1
kind: Pod
{{- $pod := include "boxfleet.pod" (dict
  "root" .
  "component" "test"
  "values" .Values.hooks
  "spec" (dict "restartPolicy" "Never")
  "container" (include "boxfleet.script" (concat (list . "test") $profiles) | fromYaml)) | fromYaml }}
{{- $_ := set $pod.metadata.annotations "helm.sh/hook" "test" }}
{{- $_ := merge $pod.metadata (include "boxfleet.metadata" (list . "test") | fromYaml) }}
{{ toYaml $pod }}
