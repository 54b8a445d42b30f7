global:
  scrape_interval: 30s
  evaluation_interval: 30s
  external_labels:
    # Alerts link to this. Make it the URL at which your team reads its copy.
    amends_runbook: docs/runbook.md

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # One job for each ledger, with all of its servers. The rules expect a name that starts "amends".
  - job_name: amends
    authorization:
      credentials_file: amends.token
    static_configs:
      - targets: ["127.0.0.1:8470"]
