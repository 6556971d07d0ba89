{{- $name := include "muster.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list . "") | nindent 4 }}
data:
  coordinator.yaml: {{ include "muster.coordinatorSettings" . | quote }}
  {{- range $pool, $own := include "muster.pools" . | fromYaml }}
  pool-{{ $pool }}.yaml: {{ toYaml $own.settings | quote }}
  {{- end }}
{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list . "") | nindent 4 }}
data:
  {{- range list "token" "read-token" "nats-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
