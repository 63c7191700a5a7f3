{{/* What the Pods of web, workers and the migration share. All but the first two take (list $ COMPONENT). */}}

{{- define "resman.storageClaim" -}}
{{- dig "storage" "claim" "" .Values.AsMap -}}
{{- end }}

{{- define "resman.env" -}}
{{- $service := include "resman.name" . -}}
{{- $qualified := printf "%s.%s" $service .Release.Namespace -}}
{{- $hosts := list "localhost" "127.0.0.1" "[::1]" $service $qualified (printf "%s.svc" $qualified) (printf "%s.svc.%s" $qualified .Values.clusterDomain) -}}
{{- $settings := dict "RESMAN_HTTPS" "0" -}}
{{- if .Values.ingress.enabled -}}
{{- $hosts = append $hosts .Values.ingress.host -}}
{{- $_ := set $settings "RESMAN_HTTPS" (ternary "0" "1" (empty .Values.ingress.tlsSecret)) -}}
{{- $_ := set $settings "RESMAN_TRUSTED_PROXIES" "*" -}}
{{- with .Values.ingress.endpointDomain -}}
{{- $_ := set $settings "RESMAN_ENDPOINT_DOMAIN" . -}}
{{- end -}}
{{- end -}}
{{- $_ := set $settings "RESMAN_ALLOWED_HOSTS" (concat $hosts .Values.allowedHosts | join ",") -}}
{{- /* `helm upgrade --reuse-values` from a release without `storage` gives none, hence `dig`. */ -}}
{{- $bucket := dig "storage" "bucket" dict .Values.AsMap -}}
{{- if include "resman.storageClaim" . -}}
{{- if $bucket.url }}{{ fail "Set either storage.bucket.url or storage.claim, not both." }}{{ end -}}
{{- $_ := set $settings "RESMAN_STORAGE_URL" "file:///storage" -}}
{{- end -}}
{{- range $name, $value := dict "RESMAN_STORAGE_URL" $bucket.url "AWS_ENDPOINT_URL" $bucket.endpoint "AWS_REGION" $bucket.region -}}
{{- if $value }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- end -}}
{{- range $name, $value := .Values.settings -}}
{{- if has $name (list "RESMAN_DATABASE_URL" "RESMAN_REDIS_URL" "RESMAN_SECRET_KEY" "RESMAN_ENCRYPTION_KEYS") -}}
{{- fail (printf "settings.%s would be readable in every Pod's spec. Put it in the Secret that existingSecret names." $name) -}}
{{- end -}}
{{- if eq $name "RESMAN_MAIL_PASSWORD" -}}
{{- fail "settings.RESMAN_MAIL_PASSWORD would be readable in every Pod's spec. Take it from a Secret, under extraEnv." -}}
{{- end -}}
{{- /* toJson, because Helm would print 16777216 as 1.6777216e+07. */ -}}
{{- $_ := set $settings $name (ternary $value (toJson $value) (kindIs "string" $value)) -}}
{{- end -}}
{{- range $name, $value := $settings }}
- name: {{ $name }}
  value: {{ replace "$" "$$" $value | quote }}
{{- end }}
{{- range $name := list "RESMAN_DATABASE_URL" "RESMAN_REDIS_URL" "RESMAN_SECRET_KEY" }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef:
      name: {{ $.Values.existingSecret | default (printf "%s-%s" $service (ternary "key" "urls" (eq $name "RESMAN_SECRET_KEY"))) | quote }}
      key: {{ $name }}
{{- end }}
{{- with .Values.existingSecret }}
- name: RESMAN_ENCRYPTION_KEYS
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: RESMAN_ENCRYPTION_KEYS, optional: true}
{{- end }}
{{- if $bucket.secret }}
{{- range $name := list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ quote $bucket.secret }}, key: {{ $name }}}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "resman.podMetadata" -}}
{{- $root := first . }}{{ $component := last . -}}
labels:
  {{- include "resman.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ $component }}
annotations:
  checksum/urls: {{ list $root.Values.databaseUrl $root.Values.redisUrl | toJson | sha256sum | trunc 8 | quote }}
  {{- if eq $component "worker" }}
  resman/job-namespace: {{ include "resman.defaultJobNamespace" $root | quote }}
  {{- end }}
  {{- with (get $root.Values $component).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "resman.podSpec" -}}
{{- $root := first . }}{{ $component := last . -}}
automountServiceAccountToken: false
enableServiceLinks: false # a Service named resman would otherwise set RESMAN_* variables
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch # or each start would walk through all of storage
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (get $root.Values $component) "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {}
  {{- if and (include "resman.storageClaim" $root) (ne $component "migration") }}
  - name: storage
    persistentVolumeClaim: {claimName: {{ include "resman.storageClaim" $root | quote }}}
  {{- end }}
  {{- if eq $component "worker" }}
  # The usual token volume, but naming the jobs' namespace, so that it is the default of a plugin with no attributes.
  - name: account
    projected:
      sources:
        - serviceAccountToken: {path: token, expirationSeconds: 3600}
        - configMap:
            name: kube-root-ca.crt
            items: [{key: ca.crt, path: ca.crt}]
        - downwardAPI:
            items:
              - path: namespace
                fieldRef: {fieldPath: "metadata.annotations['resman/job-namespace']"}
  {{- end }}
  {{- with $root.Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "resman.container" -}}
{{- $root := first . }}{{ $component := last . }}{{ $image := $root.Values.image -}}
image: "{{ required "Set image.repository to where you pushed the build of deploy/Dockerfile." $image.repository }}:{{ $image.tag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env: {{- include "resman.env" $root | trim | nindent 2 }}
resources: {{- toYaml (get $root.Values $component).resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if and (include "resman.storageClaim" $root) (ne $component "migration") }}
  - {name: storage, mountPath: /storage}
  {{- end }}
  {{- if eq $component "worker" }}
  - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- end }}
  {{- with $root.Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* A Deployment down to its Pod's spec. An old Pod goes only when a new one is ready. */}}
{{- define "resman.deployment" -}}
{{- $root := first . }}{{ $component := last . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "resman.name" $root }}-{{ $component }}
  namespace: {{ quote $root.Release.Namespace }}
  labels: {{- include "resman.labels" $root | nindent 4 }}
spec:
  replicas: {{ (get $root.Values $component).replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "resman.selector" $root | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    metadata: {{- include "resman.podMetadata" . | nindent 6 }}
    spec:
      {{- include "resman.podSpec" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "resman.selector" $root | nindent 14 }}
              app.kubernetes.io/component: {{ $component }}
{{- end }}
