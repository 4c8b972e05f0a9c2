{{- /* `helm upgrade --reuse-values` from an older chart has no such values. */}}
{{- $values := .Values.prometheusRule | default dict }}
{{- if and (dig "enabled" true $values) (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
{{- $spec := .Files.Get "alerts.yaml" | fromYaml }}
{{- range $rule := (first $spec.groups).rules }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" ($values.runbookUrl | default "docs/runbook.md") (lower $rule.alert)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: noemata-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict "app.kubernetes.io/name" "noemata-operator") ($values.labels | default dict) | toJson }}
spec: {{ toJson $spec }}
{{- end }}
