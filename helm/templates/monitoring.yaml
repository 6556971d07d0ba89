{{- $name := include "muster.name" . }}
{{- $labels := include "muster.labels" (list . "") | fromYaml }}
# An address for each coordinator and worker, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list . "metrics") | nindent 4 }}
spec:
  clusterIP: None
  # A worker that is draining is not ready, and still has metrics.
  publishNotReadyAddresses: true
  selector:
    {{- include "muster.selector" (list . "") | nindent 4 }}
    muster/metrics: "true"
  ports:
    - {name: metrics, port: 7400, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "muster.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "absent(muster_leader)" (printf "absent(muster_leader{namespace=%q})" .Release.Namespace) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.dashboard.labels $labels | toYaml | nindent 4 }}
data:
  muster.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
