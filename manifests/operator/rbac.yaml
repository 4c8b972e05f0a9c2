apiVersion: v1
kind: ServiceAccount
metadata:
  name: noemata-operator
  namespace: noemata-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noemata-operator
rules:
  - apiGroups: [noemata.io]
    resources: [noematadeployments, noemataworkspaces]
    verbs: [get, list, watch]
  - apiGroups: [noemata.io]
    resources: [noematadeployments/status, noemataworkspaces/status]
    verbs: [update]
  # It sets no finalizer. Some clusters ask for this before a child may hold up a foreground deletion.
  - apiGroups: [noemata.io]
    resources: [noematadeployments/finalizers]
    verbs: [update]
  # For their labels, which select a team.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  # Created only as a dry run, to learn why a pod would be refused.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, delete]
  # Never deleted: a claim holds workflows' records.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create, update]
  # Only by name: the operator cannot list Secrets.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors, prometheusrules]
    verbs: [get, create, update, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [prometheusrules]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noemata-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noemata-operator}
subjects:
  - {kind: ServiceAccount, name: noemata-operator, namespace: noemata-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noemata-operator-lease
  namespace: noemata-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [noemata-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noemata-operator-lease
  namespace: noemata-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noemata-operator-lease}
subjects:
  - {kind: ServiceAccount, name: noemata-operator, namespace: noemata-system}
