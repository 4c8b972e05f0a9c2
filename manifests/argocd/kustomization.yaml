# A component for the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    files:
      - resource.customizations.health.noemata.io_NoemataDeployment=health.lua
      - resource.customizations.health.noemata.io_NoemataWorkspace=health.lua
