# docker compose -f deploy/compose.yaml up --build
# Jaeger is then at http://localhost:16686, Prometheus at http://localhost:9090/alerts,
# and Alertmanager at http://localhost:9093.
# For the console at http://localhost:8080, export SANDBOX_ESCAPE_ADMIN_TOKEN and SANDBOX_ESCAPE_FLEET_TOKEN,
# and add `--profile console`. They have no defaults, since the agent shares the network.
name: sandbox-escape

x-our-image: &our-image
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  sandbox-escape:
    <<: *our-image
    environment:
      SANDBOX_ESCAPE_EXPORT: http://jaeger:4317
      SANDBOX_ESCAPE_RULES: /etc/sandbox-escape
      SANDBOX_ESCAPE_CONSOLE: ${SANDBOX_ESCAPE_FLEET_TOKEN:+http://console:8080}
      SANDBOX_ESCAPE_FLEET_TOKEN: ${SANDBOX_ESCAPE_FLEET_TOKEN:-}
    volumes:
      - data:/data
      # A directory, since an editor that saves by renaming would leave a mounted file unchanged.
      - ./kubernetes/sidecar/rules:/etc/sandbox-escape:ro
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    healthcheck: &ready
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 5s
    stop_grace_period: 15s
    depends_on: [jaeger]

  console:
    <<: *our-image
    profiles: [console]
    command: [console, --listen=0.0.0.0:8080, "--trace-url=http://localhost:16686/trace/{trace_id}"]
    environment:
      SANDBOX_ESCAPE_ADMIN_TOKEN: ${SANDBOX_ESCAPE_ADMIN_TOKEN:-}
      SANDBOX_ESCAPE_FLEET_TOKEN: ${SANDBOX_ESCAPE_FLEET_TOKEN:-}
    volumes: ["console-data:/data"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck: *ready

  agent:
    <<: *our-image
    command: [demo, "--endpoint=${AGENT_ENDPOINT:-http://sandbox-escape:4317}", --every=10m]
    depends_on:
      sandbox-escape: {condition: service_healthy}

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    environment: {JAEGER_LISTEN_HOST: 0.0.0.0}
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]
    depends_on: [alertmanager]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    volumes: ["./prometheus:/etc/alertmanager:ro"]
    ports: ["127.0.0.1:9093:9093"]

volumes:
  data:
  console-data:
