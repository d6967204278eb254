{{- with .Values.metrics.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubejoin-approver
  namespace: kubejoin-system
  labels:
    app.kubernetes.io/name: kubejoin-approver
    {{- range $key, $value := omit (default dict .labels) "app.kubernetes.io/name" }}
    {{ $key | toJson }}: {{ $value | toJson }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubejoin-approver
  podMetricsEndpoints:
  - port: metrics
    {{- with .interval }}
    interval: {{ . | toJson }}
    {{- end }}
{{- end }}
{{- end }}
