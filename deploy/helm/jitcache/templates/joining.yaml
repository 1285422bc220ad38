{{- /* An upgrade keeps these: running pods trust the authority, and the remote store has the key's signatures. */}}
{{- $secrets := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data }}
{{- if not $secrets }}
{{- $host := include "jitcache.host" . }}
{{- $authority := genCA "jitcache" 3650 }}
{{- $server := genSignedCert $host nil (list $host) 3650 $authority }}
{{- $secrets = dict "ca.crt" (b64enc $authority.Cert) "signing.key" (genPrivateKey "ed25519" | b64enc)
      "tls.crt" (b64enc $server.Cert) "tls.key" (b64enc $server.Key) }}
{{- end }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- if not (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- $api = "admissionregistration.k8s.io/v1beta1" }}
{{- end }}
{{- $stub := "/jitcache/lib/jitcache-preload/${PLATFORM}/libjitcache-preload.so" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $secrets }}
---
# Gives each new pod a copy of the shim, a token, and an /etc/ld.so.preload that names the stub.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "jitcache.clusterName" . }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchLabels: {jitcache: enabled}
    objectSelector:
      matchExpressions:
        - {key: jitcache, operator: NotIn, values: [disabled]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: has-no-jitcache-of-its-own
      expression: >-
        !object.spec.?volumes.orValue([]).exists(it, it.name.startsWith("jitcache")) &&
        !object.spec.?initContainers.orValue([]).exists(it, it.name == "jitcache") &&
        object.spec.containers.all(container,
          container.name != "jitcache" &&
          !container.?env.orValue([]).exists(it, it.name == "JITCACHE_ENDPOINT") &&
          !container.?volumeMounts.orValue([]).exists(it,
            it.mountPath.startsWith("/jitcache") || it.mountPath in ["/etc", "/etc/ld.so.preload"]))
    - name: is-for-linux
      expression: object.spec.?os.name.orValue("linux") == "linux"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          ["volumes", "initContainers"]
            .filter(name, name == "volumes" ? !has(object.spec.volumes) : !has(object.spec.initContainers))
            .map(name, JSONPatch{op: "add", path: "/spec/" + name, value: []}) +
          [
            JSONPatch{op: "add", path: "/spec/volumes/-", value: Object.spec.volumes{
              name: "jitcache", emptyDir: Object.spec.volumes.emptyDir{}}},
            JSONPatch{op: "add", path: "/spec/volumes/-", value: Object.spec.volumes{
              name: "jitcache-token",
              projected: Object.spec.volumes.projected{sources: [Object.spec.volumes.projected.sources{
                serviceAccountToken: Object.spec.volumes.projected.sources.serviceAccountToken{
                  audience: "jitcache", path: "token"}}]}}},
            JSONPatch{op: "add", path: "/spec/initContainers/0", value: Object.spec.initContainers{
              name: "jitcache",
              image: {{ include "jitcache.image" . | quote }},
              imagePullPolicy: {{ quote .Values.image.pullPolicy }},
              command: ["sh", "-c",
                "cd /jitcache; : >preload; echo $1 | base64 -d >ca.crt && mkdir -p bin lib && " +
                "cp /opt/jitcache/bin/jitcache bin && " +
                "cp -R /opt/jitcache/lib/libjitcache.so* /opt/jitcache/lib/jitcache-* lib && " +
                "echo $0 >preload; exit 0",
                {{ quote $stub }}, {{ get $secrets "ca.crt" | quote }}],
              securityContext: Object.spec.initContainers.securityContext{
                runAsUser: object.spec.?securityContext.runAsUser.orValue(0) == 0 ? 65534
                  : object.spec.securityContext.runAsUser,
                runAsNonRoot: true,
                allowPrivilegeEscalation: false,
                readOnlyRootFilesystem: true,
                capabilities: Object.spec.initContainers.securityContext.capabilities{drop: ["ALL"]},
                seccompProfile: Object.spec.initContainers.securityContext.seccompProfile{type: "RuntimeDefault"}},
              resources: Object.spec.initContainers.resources{
                requests: {"cpu": "100m", "memory": "64Mi"}, limits: {"cpu": "100m", "memory": "64Mi"}},
              volumeMounts: [Object.spec.initContainers.volumeMounts{name: "jitcache", mountPath: "/jitcache"}]}}
          ]
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{containers: object.spec.containers.map(it, Object.spec.containers{
            name: it.name,
            env: [
              Object.spec.containers.env{name: "JITCACHE_ENDPOINT", value: "https://{{ include "jitcache.host" . }}:7450"},
              Object.spec.containers.env{name: "JITCACHE_CA_FILE", value: "/jitcache/ca.crt"},
              Object.spec.containers.env{name: "JITCACHE_TOKEN_FILE", value: "/jitcache-token/token"},
              Object.spec.containers.env{name: "JITCACHE_JOIN", value: "/jitcache/lib"},
              Object.spec.containers.env{name: "JITCACHE_LIBRARY", value: "/jitcache/lib/libjitcache.so"},
              Object.spec.containers.env{name: "JITCACHE_COMPILER_PRELOAD", value: {{ quote $stub }}}
            ],
            volumeMounts: [
              Object.spec.containers.volumeMounts{name: "jitcache", mountPath: "/jitcache", readOnly: true},
              Object.spec.containers.volumeMounts{name: "jitcache-token", mountPath: "/jitcache-token", readOnly: true},
              Object.spec.containers.volumeMounts{
                name: "jitcache", mountPath: "/etc/ld.so.preload", subPath: "preload", readOnly: true}
            ]})}}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "jitcache.clusterName" . }}
  labels: {{- include "jitcache.labels" . | nindent 4 }}
spec:
  policyName: {{ include "jitcache.clusterName" . }}
