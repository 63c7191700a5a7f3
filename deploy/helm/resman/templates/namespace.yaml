{{- if not .Values.jobs.namespaces }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "resman.defaultJobNamespace" . }}
  labels:
    {{- include "resman.labels" . | nindent 4 }}
    # Without this, the right to make a Pod here is the right to be root on a node.
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    helm.sh/resource-policy: keep # it holds running jobs and their volume claims
{{- end }}
