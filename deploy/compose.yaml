# A fleet on one machine, with Prometheus on :9090 and Grafana on :3000.
#
#   export MUSTER_TOKEN=$(openssl rand -hex 16) NATS_TOKEN=$(openssl rand -hex 16) ANTHROPIC_API_KEY=...
#   docker compose -f deploy/compose.yaml up --build -d
#   muster --server http://127.0.0.1:7400 doctor
name: muster

x-muster: &muster
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  depends_on: [nats]
  volumes: ["./settings.yaml:/etc/muster/settings.yaml:ro"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  MUSTER_NATS: nats://nats:4222
  MUSTER_NATS_TOKEN: &nats-token nats-${NATS_TOKEN:?set NATS_TOKEN to a random string of letters and digits}
  MUSTER_NATS_WAIT: 2m
  MUSTER_CONFIG: /etc/muster/settings.yaml
  OTEL_EXPORTER_OTLP_ENDPOINT:

services:
  nats:
    image: docker.io/library/nats:2.15.1-alpine
    command: [-c, /etc/muster/nats.conf]
    restart: unless-stopped
    environment: {NATS_TOKEN: *nats-token}
    volumes: ["./nats.conf:/etc/muster/nats.conf:ro", "nats:/data"]

  coordinator:
    <<: *muster
    command: [muster-coordinator]
    ports: ["127.0.0.1:7400:7400"]
    environment:
      <<: *environment
      MUSTER_TOKEN: ${MUSTER_TOKEN:?set MUSTER_TOKEN to a random string}
      MUSTER_READ_TOKEN:
      MUSTER_RETAIN:
      MUSTER_STORAGE_MIB: 10240

  worker:
    <<: *muster
    command: [muster-worker, --grace, 10m]
    stop_grace_period: 10m5s
    # Reaps what commands leave behind.
    init: true
    deploy: {replicas: 2}
    environment:
      <<: *environment
      MUSTER_SLOTS:
      MUSTER_ALLOW_COMMANDS:
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD: ${MUSTER_TOKEN}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/muster/dashboard.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/muster.yaml:ro
      - ./dashboard.json:/etc/muster/dashboard.json:ro

volumes:
  nats:
  prometheus:
