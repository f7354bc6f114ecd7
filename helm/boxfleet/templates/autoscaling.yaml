{{- define "boxfleet.scalingBehavior" -}}
# A stopping worker saves all its workspaces, so scale down one at a time.
scaleDown:
  stabilizationWindowSeconds: 300
  policies:
    - {type: Pods, value: 1, periodSeconds: 60}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "boxfleet.hpa" -}}
{{- $scaling := (get (first .).Values (last .)).autoscaling -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "boxfleet.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "boxfleet.name" . }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.hpa.cpuPercent }}}
{{- end }}

{{- $scaling := .Values.worker.autoscaling -}}
{{- $who := list . "worker" -}}
{{- if $scaling.hpa.enabled }}
{{ include "boxfleet.hpa" $who }}
  behavior:
    {{- include "boxfleet.scalingBehavior" . | nindent 4 }}
{{- else if $scaling.keda.enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "boxfleet.metadata" $who | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "boxfleet.name" $who }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    # Every scheduler serves the fleet-wide value, so this needs no Prometheus.
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "boxfleet.name" (list . "scheduler") }}.{{ .Release.Namespace }}.svc:9464/metrics
        format: prometheus
        valueLocation: boxfleet_fleet_jobs_queued
        targetValue: {{ int $scaling.keda.queuedJobsPerWorker | quote }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- include "boxfleet.scalingBehavior" . | nindent 8 }}
{{- end }}
{{- if and (include "boxfleet.hasGateway" .) .Values.gateway.autoscaling.hpa.enabled }}
---
{{ include "boxfleet.hpa" (list . "gateway") }}
{{- end }}
