apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: noemata-operator
  namespace: noemata-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: noemata-operator
  podMetricsEndpoints:
    - port: http
