# docker compose -f deploy/compose.yaml up --build
# All three are published on this machine's loopback only, which is why the server may be insecure.
name: gazecast
services:
  server:
    build: {context: .., target: cpu}
    environment: {GAZECAST_INSECURE: "1"}
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["cache:/var/cache/gazecast"]
    stop_grace_period: 30s
    restart: unless-stopped
  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
  grafana:
    image: grafana/grafana:11.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/gazecast.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes:
      - ./monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/gazecast.yml:ro
      - ./monitoring/grafana/provider.yml:/etc/grafana/provisioning/dashboards/gazecast.yml:ro
      - ./monitoring/grafana/dashboard.json:/etc/grafana/dashboards/gazecast.json:ro
volumes:
  cache:
