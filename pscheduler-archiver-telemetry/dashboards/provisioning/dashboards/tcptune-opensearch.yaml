apiVersion: 1
providers:
  - name: tcptune-opensearch
    folder: tcptune
    type: file
    options:
      path: /usr/share/tcpbench/dashboards/opensearch
