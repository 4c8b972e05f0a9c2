# Needs the Secrets that it names, in the same namespace. docs/install.md goes through it.
apiVersion: noemata.io/v1alpha1
kind: NoemataDeployment
metadata:
  name: prod
spec:
  image: registry.example.com/noemata:0.1.0
  replicas: 2
  clickhouse:
    url: https://clickhouse.data.svc:8443
    database: otel
    serverSecretRef: {name: clickhouse-server}
    adminSecretRef: {name: clickhouse-admin}
    caSecretRef: {name: clickhouse-ca}
  keeper:
    hosts: ["keeper-0.keeper.data.svc:9181", "keeper-1.keeper.data.svc:9181", "keeper-2.keeper.data.svc:9181"]
  fileStore:
    database: noemata
    runRetentionDays: 30
  server:
    publicUrl: https://noemata.example.com
  workflows:
    enabled: true
    limits: {maxMemory: 2GiB, maxThreads: 4}
    delivery:
      externalLabels: {environment: production}
      destinations:
        - type: alertmanager
          urls:
            - http://alertmanager-0.alertmanager.monitoring.svc:9093
            - http://alertmanager-1.alertmanager.monitoring.svc:9093
        - type: webhook
          url: https://incidents.example.com/hooks/noemata
          signingSecretRef: {name: incident-hook, key: signing-secret}
  monitoring:
    labels: {release: prometheus}
    alertLabels: {team: observability}
  schedulerPods:
    imagePullSecrets: [{name: registry}]
    resources:
      requests: {cpu: 250m, memory: 256Mi}
      limits: {memory: 1Gi}
  jobPods:
    labels: {sidecar.istio.io/inject: "false"}
---
apiVersion: noemata.io/v1alpha1
kind: NoemataWorkspace
metadata:
  name: services
spec:
  deploymentRef: {name: prod}
  files:
    services/index.frame.json:
      view:
        tables:
          - from: {table: otel_traces}
            timestamp: Timestamp
            where: SpanKind = 'Server'
        with:
          ErrorRate: countIf(StatusCode = 'Error') / count()
    services/checks.workflows.json:
      errors:
        title: Error rate over 5%
        schedule: {every: 1m}
        execute:
          "@detector/threshold":
            value: ErrorRate
            above: 0.05
            having: count() >= 100
            group_by: ServiceName
            window: 5m
            for: 2m
            severity: critical
            summary: "{{ ServiceName }} fails {{ (value * 100) | round(1) }}% of its requests"
