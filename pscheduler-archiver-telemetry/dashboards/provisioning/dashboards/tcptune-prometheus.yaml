apiVersion: 1
providers:
  - name: tcptune-prometheus
    folder: tcptune
    type: file
    options:
      path: /usr/share/tcpbench/dashboards/prometheus
