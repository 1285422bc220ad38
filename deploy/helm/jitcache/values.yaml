# From deploy/Dockerfile. The tag defaults to the chart's version.
image:
  repository: jitcache
  tag: ""
  pullPolicy: IfNotPresent

# Each node's own store.
store:
  hostPath: /var/cache/jitcache
  maxSize: 10GiB

# What the nodes share: a bucket or a volume. With neither, each node keeps to itself.
remote:
  # s3://, gs:// or az://
  url: ""
  # A Secret whose keys are variables, such as AWS_ACCESS_KEY_ID.
  credentialsSecret: ""
  # A PersistentVolumeClaim that all nodes can write, in place of the url.
  claim: ""
  # A Secret with the key `signing.key`. By default the chart makes one, which outlives it.
  signingKeySecret: ""

# A bundle that each node loads and serves to all: oci://HOST/REPOSITORY:TAG
bundle:
  url: ""
  # A Secret of the type kubernetes.io/dockerconfigjson.
  pullSecret: ""
  # PEM public keys. With any, the bundle must be signed by one of them.
  trustedKeys: ""

# The namespaces whose builds are served to all.
publishers: []

# A ConfigMap with the dashboard, labelled for Grafana's sidecar.
dashboard: true

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# Such as those of a cloud's workload identity.
serviceAccountAnnotations: {}
nodeSelector: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
