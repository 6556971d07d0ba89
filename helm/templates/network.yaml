{{- $name := include "muster.name" . }}
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.host is empty; give the API's host name" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list $ "coordinator") | nindent 4 }}
  annotations: {{- toYaml .annotations | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          # Metrics and probes take no token, so they stay inside.
          - path: /v1
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: api}}
{{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" (list . "") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "muster.selector" (list . "") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "muster.selector" (list . "") | nindent 14 }}
      ports: [{port: 4222}, {port: 6222}, {port: 7400}]
    {{- with .Values.networkPolicy.from }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 7400}]
    {{- end }}
{{- end }}
