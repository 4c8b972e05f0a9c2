apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - operator/namespace.yaml
  - operator/rbac.yaml
  - operator/deployment.yaml
