{{- $name := include "muster.name" . }}
{{- $who := list . "test" }}
{{- /* The test brings its own worker, so it needs no key and no pool that runs commands. */}}
{{- $subtasks := list (dict "id" "first" "run" "echo passed") (dict "id" "second" "run" "grep passed" "depends_on" "first") }}
{{- range $pool, $own := include "muster.pools" . | fromYaml }}
{{- if and $own.allowCommands (or $own.replicas (ne $own.autoscaling.kind "none")) }}
{{- $subtasks = append $subtasks (dict "id" (printf "pool-%s" $pool) "run" "echo passed" "pool" $pool) }}
{{- end }}
{{- end }}
{{- $job := dict "task" "helm test" "merge" "collect" "tolerate" 0 "pool" "helm_test" }}
{{- with .Values.test.model }}
{{- if not (hasKey (include "muster.pools" $ | fromYaml) "default") }}
{{- fail "test.model is called in the pool `default`, which is removed; leave test.model empty" }}
{{- end }}
{{- $subtasks = append $subtasks (dict "id" "model" "instruction" "Say hello." "pool" "default") }}
{{- $_ := set $job "model" . }}
{{- end }}
{{- $_ := set $job "plan" (dict "subtasks" $subtasks) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "muster.labels" $who | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "muster.pod" (list . .Values.coordinator (include "muster.selector" $who)) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "muster.container" (list . .Values.image .Values.poolDefaults.resources) | nindent 6 }}
      command:
        - sh
        - -c
        - |
          muster-worker --pool helm_test --allow-commands &
          printf %s "$JOB" >/tmp/job.json
          run=$(muster submit /tmp/job.json) && timeout 240 muster watch "$run"
          status=$?
          [ $status = 0 ] || muster cancel "$run"
          kill $! && wait
          exit $status
      env:
        {{- include "muster.env" . | nindent 8 }}
        - {name: JOB, value: {{ toJson $job | quote }}}
        - {name: MUSTER_SERVER, value: "http://{{ $name }}:7400"}
        - name: MUSTER_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ include "muster.secret" . | quote }}, key: token}
      volumeMounts: {{- include "muster.mounts" . | nindent 8 }}
  volumes: {{- include "muster.volumes" (list . "coordinator.yaml") | nindent 4 }}
