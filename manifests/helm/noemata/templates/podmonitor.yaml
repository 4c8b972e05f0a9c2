{{- if and .Values.podMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: noemata-operator
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.podMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: noemata-operator
  podMetricsEndpoints:
    - port: http
{{- end }}
