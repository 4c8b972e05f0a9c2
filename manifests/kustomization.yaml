apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - operator/namespace.yaml
  - operator/rbac.yaml
  - operator/user-roles.yaml
  - operator/deployment.yaml
  - operator/disruption-budget.yaml
