{{- if and (include "boxfleet.hasGateway" .) .Values.gateway.networkPolicy.enabled -}}
{{- $policy := .Values.gateway.networkPolicy -}}
{{- $notSandboxes := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list (include "boxfleet.sandboxNamespace" .)) -}}
{{- $others := list (dict "namespaceSelector" (dict "matchExpressions" (list $notSandboxes))) -}}
{{- $gateways := list (dict "podSelector" (dict "matchLabels" (include "boxfleet.selector" (list . "gateway") | fromYaml))) -}}
{{- range $component, $rule := dict "gateway" (list 8470 ($policy.apiFrom | default $others)) "worker" (list 9470 $gateways) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "boxfleet.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "boxfleet.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: {{ first $rule }}}]
      from: {{ last $rule | toJson }}
    - ports: [{protocol: TCP, port: 9464}]
      from: {{ $policy.metricsFrom | default $others | toJson }}
{{- end }}
{{- end }}
