{{- $name := include "muster.name" . -}}
{{- $own := .Values.coordinator -}}
{{- $who := list . "coordinator" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-coordinator
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "muster.selector" $who | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.podLabels" (list . $own (include "muster.labels" $who)) | nindent 8 }}
        muster/metrics: "true"
      annotations: {{- merge (dict "checksum/settings" (omit .Values.settings "users" | toYaml | sha256sum)) $own.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "muster.pod" (list . $own (include "muster.selector" $who)) | nindent 6 }}
      containers:
        - name: coordinator
          {{- include "muster.container" (list . .Values.image $own.resources) | nindent 10 }}
          command: [muster-coordinator, --config, /etc/muster/settings.yaml]
          {{- include "muster.probes" . | nindent 10 }}
          lifecycle:
            # The Service stops sending it requests meanwhile.
            preStop: {exec: {command: [sleep, "5"]}}
          env:
            {{- include "muster.env" . | nindent 12 }}
            - name: MUSTER_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "muster.secret" . | quote }}, key: token}
            - name: MUSTER_READ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "muster.secret" . | quote }}, key: read-token, optional: true}
            - {name: MUSTER_MAX_REQUEST_MIB, value: {{ quote $own.maxRequestMib }}}
            - {name: MUSTER_STORAGE_MIB, value: {{ include "muster.storageMib" . | quote }}}
            {{- with $own.retain }}
            - {name: MUSTER_RETAIN, value: {{ quote . }}}
            {{- end }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          volumeMounts:
            {{- include "muster.mounts" . | nindent 12 }}
            {{- if .Values.userSecrets }}
            - {name: users, mountPath: /etc/muster-users, readOnly: true}
            {{- end }}
      volumes:
        {{- include "muster.volumes" (list . "coordinator.yaml") | nindent 8 }}
        {{- with .Values.userSecrets }}
        - name: users
          projected:
            sources:
              {{- range . }}
              - secret: {name: {{ quote . }}, optional: true}
              {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
spec:
  selector: {{- include "muster.selector" $who | nindent 4 }}
  ports:
    - {name: api, port: 7400, targetPort: http}
---
{{ include "muster.disruptionBudget" (prepend $who (printf "%s-coordinator" $name)) }}
