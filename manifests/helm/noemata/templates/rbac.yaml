apiVersion: v1
kind: ServiceAccount
metadata:
  name: noemata-operator
  namespace: {{ .Release.Namespace | quote }}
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
{{- range .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: noemata-operator
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noemata-operator}
subjects:
  - {kind: ServiceAccount, name: noemata-operator, namespace: {{ $.Release.Namespace | quote }} }
{{- end }}
{{- with .Values.watchNamespaces }}
---
# A namespace's RoleBinding goes with it. This tells a deleted namespace from a lost permission.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noemata-operator-namespaces
rules:
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: {{ toJson . }}
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noemata-operator-namespaces
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noemata-operator-namespaces}
subjects:
  - {kind: ServiceAccount, name: noemata-operator, namespace: {{ $.Release.Namespace | quote }} }
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noemata-operator-lease
  namespace: {{ .Release.Namespace | quote }}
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
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noemata-operator-lease}
subjects:
  - {kind: ServiceAccount, name: noemata-operator, namespace: {{ .Release.Namespace | quote }} }
