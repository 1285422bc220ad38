apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccountAnnotations | nindent 4 }}
---
# A daemon may ask whose a token is, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "jitcache.clusterName" . }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "jitcache.clusterName" . }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "jitcache.clusterName" . }}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
spec:
  selector: {{- include "jitcache.labels" . | nindent 4 }}
  # A pod reaches its own node's daemon.
  internalTrafficPolicy: Local
  ports:
    - {name: cache, port: 7450, targetPort: cache}
