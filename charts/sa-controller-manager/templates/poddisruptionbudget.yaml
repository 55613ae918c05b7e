{{- $budget := .Values.podDisruptionBudget -}}
{{- if and $budget.enabled (ne (toString .Values.kind) "DaemonSet") (gt (int .Values.replicaCount) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sacm.metadata" (list .) | nindent 2 }}
spec:
  {{- if $budget.minAvailable }}
  minAvailable: {{ $budget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ $budget.maxUnavailable }}
  {{- end }}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy }}
  selector:
    matchLabels:
      {{- include "sacm.selectorLabels" . | nindent 6 }}
{{- end }}
