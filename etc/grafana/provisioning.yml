# Copy to /etc/grafana/provisioning/dashboards/workerd.yml, then restart Grafana.
apiVersion: 1
providers:
  - name: workerd
    type: file
    options:
      path: /usr/share/workerd/grafana/dashboards
