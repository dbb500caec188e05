apiVersion: 1
providers:
  - name: convlane
    type: file
    options:
      path: /etc/grafana/dashboards
