{{- if .Values.ingress.enabled }}
{{- $hosts := list (required "Set ingress.host to the name that users reach resman by." .Values.ingress.host) }}
{{- with .Values.ingress.endpointDomain }}
{{- $hosts = append $hosts (printf "*.%s" .) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "resman.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "resman.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: {{ toJson $hosts }}
      secretName: {{ quote . }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "resman.name" $ }}
                port: {name: http}
    {{- end }}
{{- end }}
