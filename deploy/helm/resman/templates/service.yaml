apiVersion: v1
kind: Service
metadata:
  name: {{ include "resman.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "resman.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "resman.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
