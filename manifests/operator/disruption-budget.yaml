apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: noemata-operator
  namespace: noemata-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: noemata-operator
