# For the deployment of production.yaml in the namespace `alerts`. docs/install.md lists the flows.
# Change the namespaces and the ports to yours, and add a rule for each webhook and collector.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: noemata-prod
  namespace: alerts
spec:
  # The schedulers and all of the Jobs.
  podSelector:
    matchLabels: {app.kubernetes.io/name: noemata, app.kubernetes.io/instance: prod}
  policyTypes: [Ingress, Egress]
  ingress:
    # Scrapes, and the pages. Add `server.metricsPort` if you set it.
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
      ports: [{port: 8080}]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53}]
    # ClickHouse and Keeper, each plain and with TLS.
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: clickhouse}}}]
      ports: [{port: 8123}, {port: 8443}, {port: 9181}, {port: 9281}]
    # Alertmanager.
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 9093}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: noemata-operator
  namespace: noemata-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: noemata-operator}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
      ports: [{port: 8080}]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53}]
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: clickhouse}}}]
      ports: [{port: 8123}, {port: 8443}]
    # The API server, which no selector can name. Narrow this with an ipBlock.
    - ports: [{port: 443}, {port: 6443}]
