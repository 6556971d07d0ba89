{{- define "muster.natsConfig" -}}
{{- $tls := `tls { cert_file: "/etc/tls/tls.crt", key_file: "/etc/tls/tls.key", ca_file: "/etc/tls/ca.crt" }` -}}
server_name: $POD_NAME
http_port: 8222
authorization { token: $QUOTED_TOKEN }
jetstream { store_dir: "/data", sync_interval: always, max_file_store: {{ include "muster.storageMib" . }}Mi }
{{- if .Values.nats.serverCertSecret }}
{{ $tls }}
{{- end }}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: muster
  port: 6222
  no_advertise: true
  authorization { user: route, password: $QUOTED_TOKEN }
  routes: [{{ range until 3 }} $ROUTE_{{ . }}{{ if lt . 2 }},{{ end }}{{ end }} ]
  {{- if .Values.nats.serverCertSecret }}
  {{ $tls }}
  {{- end }}
}
{{- end }}
{{- end -}}

{{- if not .Values.nats.url }}
{{- $name := printf "%s-nats" (include "muster.name" .) }}
{{- $own := .Values.nats }}
{{- $who := list . "nats" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
data:
  nats.conf: | {{- include "muster.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
spec:
  clusterIP: None
  # The servers must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {{- include "muster.selector" $who | nindent 4 }}
  ports:
    - {name: nats, port: 4222}
    - {name: cluster, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $own.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "muster.selector" $who | nindent 6 }}
  template:
    metadata:
      # With no version among these, an upgrade of muster restarts no server.
      labels: {{- include "muster.podLabels" (list . $own (include "muster.selector" $who)) | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (include "muster.natsConfig" . | sha256sum)) $own.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "muster.pod" (list . $own (include "muster.selector" $who)) | nindent 6 }}
      containers:
        - name: nats
          {{- include "muster.container" (list . $own.image $own.resources) | nindent 10 }}
          args: [-c, /etc/muster/nats.conf]
          ports:
            - {name: nats, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Only once it has caught up is the next server restarted.
          startupProbe: {httpGet: {path: /healthz, port: monitor}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 450}
          livenessProbe: {httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}, periodSeconds: 20, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: "/healthz?js-server-only=true", port: monitor}, periodSeconds: 5, timeoutSeconds: 5}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "muster.secret" . | quote }}, key: nats-token}
            # The server parses a variable's value, and would take a leading digit for a number.
            - {name: QUOTED_TOKEN, value: '"$(TOKEN)"'}
            {{- range until (gt (int $own.replicas) 1 | ternary 3 0) }}
            - {name: ROUTE_{{ . }}, value: '"nats://route:$(TOKEN)@{{ include "muster.natsHost" (list $ .) }}:6222"'}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/muster, readOnly: true}
            {{- if $own.serverCertSecret }}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with $own.serverCertSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- if kindIs "string" $own.storageClass }}
        storageClassName: {{ quote $own.storageClass }}
        {{- end }}
        resources:
          requests: {storage: {{ $own.size }}}
---
{{ include "muster.disruptionBudget" (prepend $who $name) }}
{{- with (lookup "apps/v1" "StatefulSet" .Release.Namespace $name).spec }}
{{- if and .replicas (ne (int .replicas) (int $own.replicas)) }}
{{- fail "nats.replicas cannot change in place, since stored runs would not follow; back up, install afresh and restore" }}
{{- end }}
{{- end }}
{{- end }}
