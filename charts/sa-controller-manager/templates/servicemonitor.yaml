{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sacm.metadata" (list . .Values.serviceMonitor.additionalLabels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sacm.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- pick .Values.serviceMonitor "interval" "scrapeTimeout" "relabelings" "metricRelabelings" | toYaml | nindent 6 }}
{{- end }}
