apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "jitcache.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        jitcache: disabled
        {{- include "jitcache.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "7451"
    spec:
      serviceAccountName: {{ .Release.Name }}
      # Time to finish requests and uploads.
      terminationGracePeriodSeconds: 40
      # The store's folder belongs to root.
      securityContext: {runAsUser: 0, runAsGroup: 0}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: jitcached
          image: {{ include "jitcache.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [jitcached, --config=/etc/jitcache/settings/jitcached.toml]
          {{- with .Values.remote.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: cache, containerPort: 7450}
            - {name: metrics, containerPort: 7451}
          # A store that has to be repaired takes a while to open.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext: {{- include "jitcache.confined" . | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /run/jitcache}
            - {name: store, mountPath: /var/cache/jitcache}
            - {name: settings, mountPath: /etc/jitcache/settings, readOnly: true}
            - {name: tls, mountPath: /etc/jitcache/tls, readOnly: true}
            - {name: signing, mountPath: /etc/jitcache/signing, readOnly: true}
            {{- if .Values.remote.claim }}
            - {name: remote, mountPath: /mnt/remote}
            {{- end }}
        {{- if .Values.bundle.url }}
        - name: bundle
          image: {{ include "jitcache.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - sh
            - -c
            - |
              trap exit TERM
              until jitcache import --publish "$@"; do sleep 10 & wait; done
              sleep infinity & wait
            - import
            - {{ quote .Values.bundle.url }}
            {{- if .Values.bundle.trustedKeys }}
            - --trusted-keys-file=/etc/jitcache/settings/trusted.pem
            {{- end }}
          env:
            - {name: JITCACHE_ENDPOINT, value: "unix:/run/jitcache/jitcache.sock"}
            - {name: DOCKER_CONFIG, value: /etc/jitcache/registry}
          securityContext: {{- include "jitcache.confined" . | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/jitcache}
            - {name: settings, mountPath: /etc/jitcache/settings, readOnly: true}
            {{- if .Values.bundle.pullSecret }}
            - {name: registry, mountPath: /etc/jitcache/registry, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        - name: socket
          emptyDir: {}
        - name: store
          hostPath: {path: {{ quote .Values.store.hostPath }}, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: {{ .Release.Name }}}
        - name: tls
          secret: {secretName: {{ .Release.Name }}, defaultMode: 256}
        - name: signing
          secret:
            secretName: {{ .Values.remote.signingKeySecret | default .Release.Name | quote }}
            defaultMode: 256
        {{- with .Values.remote.claim }}
        - name: remote
          persistentVolumeClaim: {claimName: {{ quote . }}}
        {{- end }}
        {{- with .Values.bundle.pullSecret }}
        - name: registry
          secret:
            secretName: {{ quote . }}
            defaultMode: 256
            items: [{key: .dockerconfigjson, path: config.json}]
        {{- end }}
