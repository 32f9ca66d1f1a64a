apiVersion: 1
providers:
  - {name: gazecast, type: file, options: {path: /etc/grafana/dashboards}}
