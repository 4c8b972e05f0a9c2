apiVersion: v1
kind: Namespace
metadata:
  name: noemata-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
