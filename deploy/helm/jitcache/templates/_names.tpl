{{- define "jitcache.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "jitcache.host" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* For what belongs to no namespace. */}}
{{- define "jitcache.clusterName" -}}
{{ .Release.Name }}-{{ .Release.Namespace }}
{{- end }}

{{- define "jitcache.labels" -}}
app.kubernetes.io/name: jitcache
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "jitcache.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
