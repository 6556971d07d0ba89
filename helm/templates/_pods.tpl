{{/* What every pod's spec has. Takes a list: the root, the component's values, and its selector. */}}
{{- define "muster.pod" -}}
{{- $root := first . -}}
{{- $own := index . 1 -}}
# A Service called muster would otherwise set variables that start with MUSTER_.
enableServiceLinks: false
{{- with $own.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- else }}
automountServiceAccountToken: false
{{- end }}
securityContext: {{- toYaml $root.Values.podSecurityContext | nindent 2 }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" }}
{{- with get $own $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- last . | nindent 8 }}
{{- end -}}

{{/* Takes a list: the root, the component's values, and the labels that the chart needs. */}}
{{- define "muster.podLabels" -}}
{{- merge (last . | fromYaml) ((index . 1).podLabels | default dict) ((first .).Values.commonLabels | default dict) | toYaml -}}
{{- end -}}

{{/* Takes a list: the root, an image and resources. */}}
{{- define "muster.container" -}}
{{- $image := index . 1 -}}
{{- $digest := empty $image.digest | ternary "" (printf "@%s" $image.digest) -}}
image: {{ printf "%s:%s%s" $image.repository ($image.tag | default (first .).Chart.AppVersion) $digest | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{- toYaml (first .).Values.securityContext | nindent 2 }}
resources: {{- toYaml (last .) | nindent 2 }}
{{- end -}}

{{/* A process listens only once it has NATS, and waits up to 5 minutes for that. */}}
{{- define "muster.probes" -}}
ports:
  - {name: http, containerPort: 7400}
startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 180}
livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 3}
{{- end -}}

{{- define "muster.env" -}}
{{- $nats := .Values.nats -}}
- {name: MUSTER_LISTEN, value: "0.0.0.0:7400"}
- {name: MUSTER_LOG_FORMAT, value: {{ .Values.logFormat }}}
- {name: HOME, value: /home/muster}
- {name: MUSTER_NATS_WAIT, value: 5m}
{{- if $nats.url }}
- {name: MUSTER_NATS, value: {{ quote $nats.url }}}
{{- else }}
{{- $urls := list }}
{{- range until (int $nats.replicas) }}
{{- $urls = append $urls (printf "nats://%s:4222" (include "muster.natsHost" (list $ .))) }}
{{- end }}
- {name: MUSTER_NATS, value: {{ join "," $urls | quote }}}
- name: MUSTER_NATS_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "muster.secret" . | quote }}, key: nats-token}
{{- end }}
{{- if $nats.credentialsSecret }}
- {name: MUSTER_NATS_CREDS, value: /etc/muster/nats/nats.creds}
{{- end }}
{{- if or $nats.caSecret $nats.serverCertSecret }}
- {name: MUSTER_NATS_CA, value: /etc/muster/nats/ca.crt}
{{- end }}
{{- if $nats.clientCertSecret }}
- {name: MUSTER_NATS_CERT, value: /etc/muster/nats/tls.crt}
- {name: MUSTER_NATS_KEY, value: /etc/muster/nats/tls.key}
{{- end }}
{{- with .Values.traces.endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
- {name: MUSTER_TRACE_CONTENT, value: {{ quote $.Values.traces.content }}}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "muster.mounts" -}}
- {name: muster, mountPath: /etc/muster, readOnly: true}
- {name: tmp, mountPath: /tmp}
- {name: home, mountPath: /home/muster}
{{- end -}}

{{/* Takes a list: the root, and the key of the ConfigMap that holds the settings. */}}
{{- define "muster.volumes" -}}
{{- $nats := (first .).Values.nats -}}
- {name: tmp, emptyDir: {}}
- {name: home, emptyDir: {}}
- name: muster
  projected:
    sources:
      - configMap:
          name: {{ include "muster.name" (first .) }}
          items: [{key: {{ last . }}, path: settings.yaml}]
      {{- with $nats.credentialsSecret }}
      - secret: {name: {{ quote . }}, items: [{key: nats.creds, path: nats/nats.creds}]}
      {{- end }}
      {{- with or $nats.caSecret $nats.serverCertSecret }}
      - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: nats/ca.crt}]}
      {{- end }}
      {{- with $nats.clientCertSecret }}
      - secret: {name: {{ quote . }}, items: [{key: tls.crt, path: nats/tls.crt}, {key: tls.key, path: nats/tls.key}]}
      {{- end }}
{{- end -}}

{{/* Takes a list: a name, then what muster.selector takes. */}}
{{- define "muster.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ first . }}
  namespace: {{ (index . 1).Release.Namespace | quote }}
  labels: {{- include "muster.labels" (rest .) | nindent 4 }}
spec:
  maxUnavailable: {{ eq (index . 2) "worker" | ternary "25%" "1" }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "muster.selector" (rest .) | nindent 6 }}
{{- end -}}
