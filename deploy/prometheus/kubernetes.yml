# The same job for a Prometheus inside Kubernetes, which must be allowed to list the namespace's pods.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: anabranch
    scrape_interval: 15s
    authorization:
      credentials_file: /run/secrets/metrics_token
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [anabranch]
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
          - __meta_kubernetes_pod_phase
        regex: anabranch;http;Running
        action: keep
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
        target_label: service
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
