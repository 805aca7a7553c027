# Needed only if Grafana has no data source for this store yet. VictoriaMetrics listens on 8428.
apiVersion: 1
datasources:
  - name: tcptune Prometheus
    uid: tcptune-prometheus
    type: prometheus
    access: proxy
    url: http://localhost:9090
