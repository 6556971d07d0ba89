{{- range $pool, $own := include "muster.pools" . | fromYaml }}
{{- $name := printf "%s-worker-%s" (include "muster.name" $) $pool }}
{{- $who := list $ "worker" $pool }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
spec:
  {{- if eq $own.autoscaling.kind "none" }}
  replicas: {{ $own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "muster.selector" $who | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.podLabels" (list $ $own (include "muster.labels" $who)) | nindent 8 }}
        muster/metrics: "true"
      annotations: {{- merge (dict "checksum/settings" (toYaml $own.settings | sha256sum)) $own.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "muster.pod" (list $ $own (include "muster.selector" $who)) | nindent 6 }}
      # Time to send the last spans.
      terminationGracePeriodSeconds: {{ add $own.graceSeconds 5 }}
      # The pod's first process then reaps what commands leave behind, and holds no key.
      shareProcessNamespace: true
      containers:
        - name: worker
          {{- include "muster.container" (list $ $own.image $own.resources) | nindent 10 }}
          command:
            - muster-worker
            - --config=/etc/muster/settings.yaml
            - --pool={{ $pool }}
            - --slots={{ $own.slots }}
            - --grace={{ int $own.graceSeconds }}s
            {{- if $own.allowCommands }}
            - --allow-commands
            {{- end }}
          {{- include "muster.probes" $ | nindent 10 }}
          env:
            {{- include "muster.env" $ | nindent 12 }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $own.secrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          volumeMounts:
            {{- include "muster.mounts" $ | nindent 12 }}
            {{- with $own.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "muster.volumes" (list $ (printf "pool-%s.yaml" $pool)) | nindent 8 }}
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
{{ include "muster.disruptionBudget" (prepend $who $name) }}
{{- end }}
