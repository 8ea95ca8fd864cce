apiVersion: 1
providers:
  - name: anabranch
    type: file
    options:
      path: /etc/grafana/dashboards
