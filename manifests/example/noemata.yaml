apiVersion: noemata.io/v1alpha1
kind: NoemataDeployment
metadata:
  name: trial
spec:
  # The image that you built from the Dockerfile.
  image: noemata:0.1.0
  replicas: 2
  clickhouse:
    url: http://clickhouse:8123
    adminSecretRef: {name: clickhouse-admin}
    serverSecretRef: {name: clickhouse-server}
  keeper:
    hosts: ["keeper:9181"]
  workflows:
    enabled: true
---
apiVersion: noemata.io/v1alpha1
kind: NoemataWorkspace
metadata:
  name: disks
spec:
  deploymentRef: {name: trial}
  files:
    disks/index.frame.json:
      view:
        tables:
          - from: {table: system.disks}
    disks/index.workflows.json:
      disk_in_use:
        title: A ClickHouse disk is in use
        schedule: {every: 10s}
        execute:
          "@detector/threshold":
            value: max(1 - free_space / total_space)
            # So low that it fires at once, in a scheduler's log.
            above: 0.001
            group_by: name
            summary: "Disk {{ name }} is {{ (value * 100) | round(1) }}% full"
