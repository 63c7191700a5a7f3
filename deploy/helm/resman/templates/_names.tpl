{{/* Short enough for the longest suffix, the migration's, to fit in 63 characters. */}}
{{- define "resman.name" -}}
{{- $name := ternary .Release.Name (printf "%s-resman" .Release.Name) (contains "resman" .Release.Name) | replace "." "-" -}}
{{- if not (regexMatch "^[a-z]" $name) -}}
{{- $name = printf "resman-%s" $name -}}
{{- end -}}
{{- if gt (len $name) 46 -}}
{{- $name = printf "%s-%s" (trunc 37 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* For roles, which live outside the release's namespace, where another release may have the same name. */}}
{{- define "resman.roleName" -}}
{{ .Release.Namespace }}.{{ include "resman.name" . }}-worker
{{- end }}

{{- define "resman.selector" -}}
app.kubernetes.io/name: resman
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "resman.labels" -}}
{{ include "resman.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Separated by spaces. The first is the default. */}}
{{- define "resman.jobNamespaces" -}}
{{- if and (has .Release.Namespace .Values.jobs.namespaces) (not .Values.jobs.allowReleaseNamespace) -}}
{{- fail "jobs.namespaces names the release's own namespace, where a job's Pod could mount resman's Secrets. Use another, or set jobs.allowReleaseNamespace." -}}
{{- end -}}
{{- .Values.jobs.namespaces | default (list (printf "%s-jobs" (trunc 58 .Release.Namespace))) | join " " -}}
{{- end }}

{{- define "resman.defaultJobNamespace" -}}
{{ include "resman.jobNamespaces" . | splitList " " | first }}
{{- end }}
