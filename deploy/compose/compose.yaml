# The server on the CPU, with Prometheus and Grafana. docs/deploying.md has the commands.
name: convlane

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *confined
    image: convlane:cpu
    pull_policy: build # No registry holds it.
    build:
      context: ../..
      target: cpu
    restart: unless-stopped
    stop_grace_period: 30s # Over the server's --grace.
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes:
      - type: bind
        source: ${MODELS:-../../models}
        target: /models
        read_only: true
        bind: { create_host_path: false } # A mistyped folder is an error.

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../chart/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone who reaches the port may look, and there is no administrator's password to guess.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/convlane.json
    tmpfs: [/tmp]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/convlane.yaml:ro
      - ../chart/files/dashboard.json:/etc/grafana/dashboards/convlane.json:ro
      - grafana:/var/lib/grafana

  load:
    <<: *confined
    profiles: [load]
    image: convlane:cpu
    pull_policy: never
    depends_on:
      server: { condition: service_healthy }
    healthcheck: { disable: true }
    environment:
      CONVLANE_SERVER: server:8001
    entrypoint: [convlane, load]
    command: [--op, maxpool --kernel 5, --size, 1280x720, --cameras, "4", --duration, "120"]

volumes:
  prometheus:
  grafana:
