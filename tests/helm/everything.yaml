# Every option of the chart that can be on at once.
settings:
  models:
    openai/worker: {context: 128000, tokens_per_minute: 2000000, params: {effort: low}, extra_body: {user: muster}}
traces: {endpoint: "http://collector:4318", content: true}
env: [{name: MUSTER_LOG, value: debug}]
imagePullSecrets: [{name: registry}]
existingSecret: tokens
commonLabels: {team: ml}
coordinator: {retain: 30d, nodeSelector: {tier: control}, podLabels: {tier: control}, priorityClassName: high}
poolDefaults: {allowCommands: true, secrets: [keys]}
pools:
  default:
    allowCommands: false
    autoscaling: {kind: keda, maxReplicas: 20}
  python:
    image: {repository: example.com/muster-python, tag: "7"}
    slots: 2
    secrets: []
    settings: {commands: {env: [PIP_INDEX_URL]}}
    autoscaling: {kind: hpa}
    serviceAccountName: builder
    volumes: [{name: cache, emptyDir: {}}]
    volumeMounts: [{name: cache, mountPath: /cache}]
    tolerations: [{key: spot, operator: Exists}]
  idle: {replicas: 0}
nats: {replicas: 3, size: 1Ti, storageClass: fast, serverCertSecret: nats-tls}
ingress: {enabled: true, className: nginx, host: muster.example.com, tlsSecret: muster-tls}
networkPolicy: {enabled: true}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
test: {model: openai/worker}
