# Merge these into Prometheus's configuration. The alerts expect a job whose name starts with workerd.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: workerd
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9939"]
