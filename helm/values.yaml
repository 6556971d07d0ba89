# deploy/Dockerfile builds the image. A released chart names its own here.
image:
  repository: muster
  # Default: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What the objects' names start with. Default: the release's name.
fullnameOverride: ""
# For every object and pod.
commonLabels: {}

# A Secret with the keys `token`, `read-token` (optional) and `nats-token` (letters and digits, for the chart's own NATS).
# Without it the chart makes one, and keeps it across upgrades. Tools that only render charts, such as Argo CD, need it.
existingSecret: ""

# The settings file (docs/settings.md), for coordinators and workers. It names keys' variables, and holds no key.
settings: {}

# Secrets that hold the tokens of `settings.users`, each under its user's name. Changing either restarts nothing.
userSecrets: []

# text or json
logFormat: json
traces:
  # An OTLP/HTTP collector, such as http://otel-collector:4318.
  endpoint: ""
  # Whether spans carry prompts and results.
  content: false
# More variables for coordinators and workers.
env: []

coordinator:
  # One leads, and the rest stand by.
  replicas: 2
  # How long ended runs are kept, such as 30d. Empty keeps them until `muster gc`.
  retain: ""
  # A coordinator needs about three times a request's size in memory.
  maxRequestMib: 256
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  serviceAccountName: ""
  env: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Workers, by the name of their pool. Each takes what it leaves out from poolDefaults. `default: null` removes that one.
pools:
  default: {}

poolDefaults:
  # Ignored under autoscaling.
  replicas: 1
  slots: 8
  # Lets users run commands in these pods. Confine those with `settings: {commands: {sandbox: strict}}`.
  allowCommands: false
  # Secrets whose keys become variables, such as ANTHROPIC_API_KEY.
  secrets: []
  # Merged over the top-level `image` and `settings`. A pool's settings are those that workers read.
  image: {}
  settings: {}
  # The time that a stopping worker has to finish its attempts. Keep it above your jobs' `timeout`, and nothing is redone.
  graceSeconds: 630
  # A pool that raises its request above this limit must raise the limit too.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 1Gi}
  autoscaling:
    # none, keda or hpa. An HPA needs muster_work_runnable as an external metric, and at least 1 replica.
    kind: none
    minReplicas: 0
    maxReplicas: 10
    # How long demand must stay lower before pods are removed.
    cooldownSeconds: 300
  serviceAccountName: ""
  env: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

nats:
  # Servers of your own, separated by commas, in place of the chart's.
  url: ""
  # Secrets for reaching NATS: with `nats.creds`; with `ca.crt`; with `tls.crt` and `tls.key`.
  credentialsSecret: ""
  caSecret: ""
  clientCertSecret: ""
  # The size of each volume, of which NATS may fill 90%. With `url`, what those servers can store, for the storage alert.
  size: 10Gi

  # The rest is for the chart's own servers. 1 or 3; to change it, back up, install afresh and restore.
  replicas: 1
  image:
    repository: docker.io/library/nats
    tag: 2.15.1-alpine
    pullPolicy: IfNotPresent
  # Default: the cluster's own.
  storageClass: null
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, which turns on TLS. docs/kubernetes.md lists the names it must cover.
  serverCertSecret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# These meet the `restricted` Pod Security level. Where the platform assigns ids, set them to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

networkPolicy:
  # Lets only this release's pods reach its NATS, and only them and `from` reach the API and the metrics.
  enabled: false
  # Must admit your clients or ingress controller, Prometheus and KEDA. Default: every pod of the cluster.
  from:
    - namespaceSelector: {}

# For the Prometheus Operator, and Grafana's dashboard sidecar.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

test:
  # If set, `helm test` also pays for one short call to this model, in the pool `default`.
  model: ""
