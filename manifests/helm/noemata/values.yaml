# The image that you built from the Dockerfile, with its tag.
image: noemata
imagePullPolicy: IfNotPresent
imagePullSecrets: []
replicas: 2
# The namespaces to watch. With none, the operator watches all, and has its permissions in all.
watchNamespaces: []
resources:
  requests: {cpu: 50m, memory: 192Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
crds:
  # `helm uninstall` leaves them, and so every NoemataDeployment.
  install: true
podMonitor:
  # Made only when the cluster has that CRD.
  enabled: true
  labels: {}
prometheusRule:
  # Alerts about the operator. Made only when the cluster has that CRD.
  enabled: true
  labels: {}
  # Where you serve this file.
  runbookUrl: docs/runbook.md
userRoles:
  # Lets a namespace's admin, edit and view roles use workspaces.
  enabled: true
