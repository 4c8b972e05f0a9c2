# For clusters with the Prometheus Operator. The operator makes each deployment's PodMonitor and PrometheusRule itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podmonitor.yaml
  - prometheusrule.yaml
