{{- if and .Values.remote.url .Values.remote.claim }}
{{- fail "set remote.url or remote.claim, and not both" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
data:
  trusted.pem: {{ .Values.bundle.trustedKeys | quote }}
  jitcached.toml: |
    dir = "/var/cache/jitcache"
    max-size = {{ .Values.store.maxSize | quote }}
    listen = ["unix:/run/jitcache/jitcache.sock", "https://0.0.0.0:7450"]
    metrics = "0.0.0.0:7451"
    allow-plain-tcp = true
    # Only this pod has the socket, through which it publishes the bundle.
    shared = true
    publishers = "0"
    {{- if or .Values.remote.url .Values.remote.claim }}
    remote = {{ .Values.remote.url | default "file:///mnt/remote/jitcache" | quote }}
    signing-key-file = "/etc/jitcache/signing/signing.key"
    {{- end }}
    [tls]
    certificate-file = "/etc/jitcache/tls/tls.crt"
    key-file = "/etc/jitcache/tls/tls.key"
    [kubernetes]
    publishers = {{ toJson .Values.publishers }}
{{- if .Values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels:
    grafana_dashboard: "1"
    {{- include "jitcache.labels" . | nindent 4 }}
data:
  jitcache.json: {{ .Files.Get "grafana-dashboard.json" | quote }}
{{- end }}
