{{- define "resman.binding" -}}
{{- $root := first . -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ last . }}
  name: {{ include "resman.roleName" $root }}
subjects:
  - kind: ServiceAccount
    name: {{ include "resman.name" $root }}-worker
    namespace: {{ quote $root.Release.Namespace }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "resman.name" . }}-worker
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "resman.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- range include "resman.jobNamespaces" . | splitList " " }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "resman.roleName" $ }}
  namespace: {{ quote . }}
  labels: {{- include "resman.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [services], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "resman.roleName" $ }}
  namespace: {{ quote . }}
  labels: {{- include "resman.labels" $ | nindent 4 }}
{{ include "resman.binding" (list $ "Role") }}
{{- end }}
{{- if .Values.jobs.listNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "resman.roleName" . }}
  labels: {{- include "resman.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "resman.roleName" . }}
  labels: {{- include "resman.labels" . | nindent 4 }}
{{ include "resman.binding" (list . "ClusterRole") }}
{{- end }}
