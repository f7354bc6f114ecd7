{{- $worker := .Values.worker -}}
{{- $preStop := include "boxfleet.script" (list . "await-successor" $worker.successorSeconds) | fromYaml -}}
{{ include "boxfleet.daemon" (dict
  "root" .
  "component" "worker"
  "port" 9464
  "stopSeconds" (include "boxfleet.workerStopSeconds" .)
  "isScaled" (or $worker.autoscaling.hpa.enabled $worker.autoscaling.keda.enabled)
  "spec" (dict "serviceAccountName" (include "boxfleet.name" (list . "worker")))
  "container" (dict "lifecycle" (dict "preStop" (dict "exec" $preStop)))) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "boxfleet.metadata" (list . "worker") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "boxfleet.sandboxMetadata" (list . "worker") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # In a Role, this covers only the Role's own namespace.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
{{ include "boxfleet.roleBinding" (dict "root" . "component" "worker" "metadata" "boxfleet.sandboxMetadata") }}
