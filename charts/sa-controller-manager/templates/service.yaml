apiVersion: v1
kind: Service
metadata:
  {{- include "sacm.metadata" (list .) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # Each replica is scraped by itself, and one that is not ready is the one to look at.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sacm.selectorLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics, protocol: TCP}
