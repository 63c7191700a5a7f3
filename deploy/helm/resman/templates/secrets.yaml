{{- if .Values.existingSecret }}
{{- if or .Values.databaseUrl .Values.redisUrl }}
{{- fail "Set either existingSecret, or databaseUrl and redisUrl, not both." }}
{{- end }}
{{- else }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "resman.name" . }}-urls
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "resman.labels" . | nindent 4 }}
data:
  RESMAN_DATABASE_URL: {{ required "Set databaseUrl, or existingSecret." .Values.databaseUrl | b64enc | quote }}
  RESMAN_REDIS_URL: {{ required "Set redisUrl, or existingSecret." .Values.redisUrl | b64enc | quote }}
---
{{- $name := printf "%s-key" (include "resman.name" .) }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "RESMAN_SECRET_KEY" "" }}
# The key encrypts the credentials in the database, so it must last as long as they do. Being immutable, it also
# survives a tool that renders the chart without asking the cluster, and so makes up a new key each time.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "resman.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
immutable: true
data:
  RESMAN_SECRET_KEY: {{ $stored | default (randAlphaNum 64 | b64enc) | quote }}
{{- end }}
