{{/* Short enough for a pool's name, or a StatefulSet's revision hash, to follow. A Service's name starts with a letter. */}}
{{- define "muster.name" -}}
{{- $name := contains "muster" .Release.Name | ternary .Release.Name (printf "%s-muster" .Release.Name) -}}
{{- $name = regexMatch "^[0-9]" $name | ternary (printf "muster-%s" .Release.Name) $name | replace "." "-" -}}
{{- .Values.fullnameOverride | default $name | trunc 35 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes a list: the root and an ordinal. With the namespace, since TLS clients refuse a wildcard over a single label. */}}
{{- define "muster.natsHost" -}}
{{- $name := printf "%s-nats" (include "muster.name" (first .)) -}}
{{- printf "%s-%d.%s.%s.svc" $name (last .) $name (first .).Release.Namespace -}}
{{- end -}}

{{- define "muster.secret" -}}
{{- .Values.existingSecret | default (include "muster.name" .) -}}
{{- end -}}

{{/* These two take a list: the root, a component, and optionally a pool. */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with index . 1 }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- range slice . 2 }}
muster/pool: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- with (first .).Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Each pool over its defaults, as YAML. */}}
{{- define "muster.pools" -}}
{{- $pools := dict -}}
{{- range $name, $own := .Values.pools -}}
{{- if kindIs "map" $own -}}
{{- $pool := mustMergeOverwrite (deepCopy $.Values.poolDefaults) (deepCopy $own) -}}
{{- if or $pool.image.repository $pool.image.tag -}}
{{- $_ := set $pool.image "digest" ($pool.image.digest | default "") -}}
{{- end -}}
{{- $_ := set $pool "image" (mustMergeOverwrite (deepCopy $.Values.image) $pool.image) -}}
{{- $_ := set $pool "settings" (mustMergeOverwrite (omit (deepCopy $.Values.settings) "users") $pool.settings) -}}
{{- $_ := set $pools $name $pool -}}
{{- end -}}
{{- end -}}
{{- toYaml $pools -}}
{{- end -}}

{{/* The settings, in which a user who names no token has the one under their name in userSecrets. */}}
{{- define "muster.coordinatorSettings" -}}
{{- $settings := deepCopy .Values.settings -}}
{{- range $settings.users -}}
{{- if not (or .token_env .token_file) -}}
{{- if not $.Values.userSecrets -}}
{{- fail (printf "the user %s has no token; name a Secret with that key in userSecrets" .name) -}}
{{- end -}}
{{- $_ := set . "token_file" (printf "/etc/muster-users/%s" .name) -}}
{{- end -}}
{{- end -}}
{{- toYaml $settings -}}
{{- end -}}

{{- define "muster.storageMib" -}}
{{- $size := .Values.nats.size -}}
{{- $whole := mul (regexFind "[0-9]+" $size) (hasSuffix "Ti" $size | ternary 1048576 1024) -}}
{{- empty .Values.nats.url | ternary (div (mul $whole 9) 10) $whole -}}
{{- end -}}
