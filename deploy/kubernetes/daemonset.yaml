# One shared daemon on each node. Its entries outlive pods, and no application pod holds the store's
# credentials. A pod that mounts /run/jitcache is the user that it runs as, so admission control must
# keep tenants' user ids apart.
#
# It needs the secret of job.yaml, and a signing key:
#
#   kubectl create secret generic jitcache-key --from-file=signing.key
#
# An application pod gets jitcache as in job.yaml. In place of the secret and the two variables, it
# mounts the hostPath /run/jitcache at /run/jitcache, where `jitcache run` looks first.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jitcached
spec:
  selector:
    matchLabels: {app: jitcached}
  template:
    metadata:
      labels: {app: jitcached}
    spec:
      automountServiceAccountToken: false
      # Time to finish requests and uploads.
      terminationGracePeriodSeconds: 40
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: jitcached
          image: jitcache:0.1.0
          command:
            - jitcached
            - --shared
            - --dir=/var/cache/jitcache
            - --listen=unix:/run/jitcache/jitcache.sock
            - --remote=$(JITCACHE_REMOTE)
            - --signing-key-file=/etc/jitcache/signing.key
          envFrom:
            - secretRef: {name: jitcache-store}
          securityContext:
            # Clients take code only from root, the jitcache account or themselves.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          readinessProbe:
            exec:
              command: [test, -S, /run/jitcache/jitcache.sock]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts:
            - {name: sockets, mountPath: /run/jitcache}
            - {name: store, mountPath: /var/cache/jitcache}
            - {name: key, mountPath: /etc/jitcache, readOnly: true}
      volumes:
        - name: sockets
          hostPath: {path: /run/jitcache, type: DirectoryOrCreate}
        - name: store
          hostPath: {path: /var/cache/jitcache, type: DirectoryOrCreate}
        - name: key
          secret: {secretName: jitcache-key, defaultMode: 256}
