{{- $sandboxes := .Values.sandboxes -}}
{{- if $sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "boxfleet.sandboxNamespace" . | quote }}
  labels:
    {{- include "boxfleet.labels" (list .) | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ $sandboxes.podSecurity }}
{{- end }}
{{- with $sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "boxfleet.sandboxMetadata" (list $ "quota") | nindent 2 }}
spec:
  hard:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- if $sandboxes.networkPolicy.enabled }}
---
# The channel passes through the kubelet, so a sandbox needs no traffic at all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "boxfleet.sandboxMetadata" (list . "deny") | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "boxfleet.sandboxMetadata" (list . "open") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {boxfleet/network: open}
  policyTypes: [Egress]
  egress:
    {{- toYaml $sandboxes.networkPolicy.openEgress | nindent 4 }}
{{- end }}
