# For docker-compose.yml. The rules and the dashboard need the job `anabranch` and the label `service`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: anabranch
    authorization:
      credentials_file: /run/secrets/metrics_token
    # Docker answers a service's name with the address of every replica.
    dns_sd_configs:
      - names: [gateway, worker, indexer]
        type: A
        port: 8000
        refresh_interval: 5s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: service
