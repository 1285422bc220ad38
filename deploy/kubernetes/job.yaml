# Pods that share their compiles through an object store, with no hostPath and no privilege.
# Each pod gets jitcache from an init container, and `jitcache run` starts the pod's own daemon.
#
#   kubectl create secret generic jitcache-store --from-literal=JITCACHE_REMOTE=s3://BUCKET/PREFIX \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=... \
#     --from-literal=AWS_REGION=...
#
# For a store other than Amazon's, add AWS_ENDPOINT_URL.
apiVersion: batch/v1
kind: Job
metadata:
  name: solver
spec:
  completions: 8
  parallelism: 8
  template:
    spec:
      restartPolicy: Never
      securityContext:
        # Pods with the same user id and store share their entries.
        runAsUser: 1000
        runAsNonRoot: true
      initContainers:
        - name: jitcache
          # From deploy/Dockerfile.
          image: REGISTRY/jitcache:VERSION
          command: [cp, -R, /opt/jitcache/bin, /opt/jitcache/lib, /jitcache/]
          volumeMounts:
            - {name: jitcache, mountPath: /jitcache}
      containers:
        - name: solver
          # Your image. It needs glibc and CA certificates.
          image: solver:latest
          command: [/jitcache/bin/jitcache, run, --, /app/solver]
          envFrom:
            - secretRef: {name: jitcache-store}
          env:
            - {name: JITCACHE_DIR, value: /jitcache/store}
            - {name: JITCACHE_MAX_SIZE, value: 2GiB}
          volumeMounts:
            - {name: jitcache, mountPath: /jitcache}
      volumes:
        - name: jitcache
          emptyDir: {sizeLimit: 3Gi}
