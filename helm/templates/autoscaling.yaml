{{- range $pool, $own := include "muster.pools" . | fromYaml }}
{{- $name := printf "%s-worker-%s" (include "muster.name" $) $pool }}
{{- $scaling := $own.autoscaling }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail (printf "pools.%s.autoscaling: minReplicas is above maxReplicas; raise maxReplicas" $pool) }}
{{- end }}
{{- if eq $scaling.kind "keda" }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- /* KEDA adds 9 characters to this for its HPA's name. */}}
  name: {{ gt (len $name) 54 | ternary (printf "%s-%s" (trunc 47 $name) (sha256sum $name | trunc 6)) $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list $ "worker" $pool) | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  pollingInterval: 10
  cooldownPeriod: {{ $scaling.cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $scaling.cooldownSeconds }}}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "muster.name" $ }}.{{ $.Release.Namespace }}.svc:7400/metrics/pools/{{ $pool }}
        valueLocation: runnable
        targetValue: {{ quote $own.slots }}
{{- else if eq $scaling.kind "hpa" }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list $ "worker" $pool) | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ max $scaling.minReplicas 1 }}
  maxReplicas: {{ $scaling.maxReplicas }}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ $scaling.cooldownSeconds }}}
  metrics:
    - type: External
      external:
        metric:
          name: muster_work_runnable
          selector:
            matchLabels: {pool: {{ quote $pool }}}
        target: {type: AverageValue, averageValue: {{ quote $own.slots }}}
{{- end }}
{{- end }}
