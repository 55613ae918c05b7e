{{- $onEachNode := eq (toString .Values.kind) "DaemonSet" -}}
{{- if and (or $onEachNode (gt (int .Values.replicaCount) 1)) (not .Values.leaderElection.enabled) (not .Values.dryRun) }}
{{- fail "several replicas need leaderElection.enabled; turn it on, or set kind to Deployment and replicaCount to 1" }}
{{- end -}}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $onEachNode }}
metadata:
  {{- include "sacm.metadata" (list .) | nindent 2 }}
spec:
  {{- if $onEachNode }}
  updateStrategy:
  {{- else }}
  replicas: {{ .Values.replicaCount }}
  strategy:
  {{- end }}
    type: RollingUpdate
    rollingUpdate:
      {{- if or .Values.hostNetwork (not .Values.leaderElection.enabled) }}
      # A new Pod could not run beside the old one.
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
  selector:
    matchLabels:
      {{- include "sacm.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sacm.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "sacm.podSpec" . | nindent 6 }}
      {{- if not $onEachNode }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sacm.selectorLabels" . | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: controller
          args:
            {{- include "sacm.args" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}, protocol: TCP}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "sacm.container" . | nindent 10 }}
