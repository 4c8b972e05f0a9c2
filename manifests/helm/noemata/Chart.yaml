apiVersion: v2
name: noemata
description: The Noemata operator, which runs alerting workflows on ClickHouse
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
