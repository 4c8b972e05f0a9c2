apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: noemata-operator
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: noemata-operator
