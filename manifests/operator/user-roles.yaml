# Only workspaces: a NoemataDeployment names Secrets and hosts, and so is the platform's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noemata-workspaces-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [noemata.io]
    resources: [noemataworkspaces]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noemata-workspaces-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [noemata.io]
    resources: [noemataworkspaces]
    verbs: [get, list, watch]
