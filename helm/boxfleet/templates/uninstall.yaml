{{- /*
Helm would delete the workers' Role while they are still saving workspaces, and does not track the
sandboxes. This job stops the workers and deletes the sandboxes first.
*/ -}}
{{- $who := list . "uninstall" -}}
{{- $worker := include "boxfleet.name" (list . "worker") -}}
{{- $patience := add (include "boxfleet.workerStopSeconds" .) 30 -}}
{{- $script := list . "uninstall" .Release.Namespace $worker $patience (include "boxfleet.sandboxNamespace" .) .Release.Name -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "boxfleet.metadata" $who | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- include "boxfleet.pod" (dict
      "root" .
      "component" "uninstall"
      "values" .Values.hooks
      "spec" (dict "restartPolicy" "Never" "serviceAccountName" (include "boxfleet.name" $who))
      "container" (include "boxfleet.script" $script | fromYaml)) | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "boxfleet.metadata" $who | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "boxfleet.metadata" $who | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $worker }}], verbs: [get, delete]}
---
{{ include "boxfleet.roleBinding" (dict "root" . "component" "uninstall" "metadata" "boxfleet.metadata") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "boxfleet.sandboxMetadata" $who | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
---
{{ include "boxfleet.roleBinding" (dict "root" . "component" "uninstall" "metadata" "boxfleet.sandboxMetadata") }}
