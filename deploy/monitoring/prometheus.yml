global:
  scrape_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: gazecast
    static_configs:
      - targets: ["server:9090"]
