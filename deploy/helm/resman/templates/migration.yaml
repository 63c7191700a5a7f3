{{- define "resman.migrationPod" -}}
metadata: {{- include "resman.podMetadata" (list . "migration") | nindent 2 }}
spec:
  {{- include "resman.podSpec" (list . "migration") | nindent 2 }}
  restartPolicy: Never
  containers:
    - {{ include "resman.container" (list . "migration") | indent 6 | trim }}
      name: migration
      args: [manage, migrate, --no-input]
{{- end }}

{{- /*
Not a hook: a pre-install hook would run before the Secrets exist, and a post-install hook never under --wait, since
web is not ready until it has run. A Job cannot be changed, so each revision, and each different Pod, has a new name.
*/}}
{{- $pod := include "resman.migrationPod" . }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "resman.name" . }}-migrate-{{ print .Release.Revision $pod | sha256sum | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "resman.labels" . | nindent 4 }}
spec:
  backoffLimit: 6
  template: {{- $pod | nindent 4 }}
