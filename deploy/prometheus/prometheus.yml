global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: sandbox-escape # Under this name, a target that has never answered counts as down too.
    static_configs:
      - targets: ["sandbox-escape:9464"]
