{{/* What the controllers' Pod and the test Pod have in common. */}}

{{- define "sacm.args" -}}
- --controllers={{ include "sacm.controllers" . }}
{{- if .Values.controllers.token }}
- --service-account-private-key-file=/etc/sa-controller-manager/signing-key/sa.key
{{- end }}
- --root-ca-file=/etc/sa-controller-manager/root-ca/ca.crt
- --missing-service-account-grace-period={{ .Values.missingServiceAccountGracePeriod }}
- --legacy-service-account-token-clean-up-period={{ .Values.legacyTokenCleanUpPeriod }}
- --legacy-service-account-token-clean-up-interval={{ .Values.legacyTokenCleanUpInterval }}
{{- with .Values.leaderElection }}
- --leader-elect={{ .enabled }}
- --leader-elect-resource-name={{ .leaseName }}
- --leader-elect-resource-namespace={{ .leaseNamespace }}
- --leader-elect-lease-duration={{ .leaseDuration }}
- --leader-elect-renew-deadline={{ .renewDeadline }}
- --leader-elect-retry-period={{ .retryPeriod }}
{{- end }}
- --metrics-bind-address=:{{ .Values.metrics.port }}
- --logging-format={{ .Values.logging.format }}
- --v={{ .Values.logging.verbosity }}
{{- with .Values.extraArgs }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The key and the CA, each with its volume and mount. */}}
{{- define "sacm.files" -}}
{{- $key := .Values.signingKey -}}
{{- $ca := deepCopy .Values.rootCA -}}
{{- if not (or $ca.existingSecret $ca.hostPath) }}{{ $_ := set $ca "existingSecret" $key.existingSecret }}{{ end -}}
{{- $files := list (dict "value" "rootCA" "volume" "root-ca" "file" "ca.crt" "source" $ca) -}}
{{- if .Values.controllers.token -}}
{{- $files = prepend $files (dict "value" "signingKey" "volume" "signing-key" "file" "sa.key" "source" $key) -}}
{{- end -}}
volumes:
{{- range $files }}
  {{- if eq (empty .source.existingSecret) (empty .source.hostPath) }}
  {{- fail (printf "%s needs exactly one source: %s.existingSecret (a Secret that holds %s) or %s.hostPath (a file on the node; on kubeadm, use -f values-kubeadm.yaml)" .value .value .source.secretKey .value) }}
  {{- end }}
  - name: {{ .volume }}
    {{- if .source.hostPath }}
    hostPath: {path: {{ quote .source.hostPath }}, type: File}
    {{- else }}
    secret:
      secretName: {{ quote .source.existingSecret }}
      defaultMode: 288 # 0440
      items: [{key: {{ quote .source.secretKey }}, path: {{ .file }}}]
    {{- end }}
{{- end }}
mounts:
{{- range $files }}
  - name: {{ .volume }}
    mountPath: /etc/sa-controller-manager/{{ .volume }}{{ if .source.hostPath }}/{{ .file }}{{ end }}
    readOnly: true
{{- end }}
{{- end }}

{{- define "sacm.container" -}}
{{- $image := .Values.image -}}
image: {{ printf "%s:%s%s" $image.repository ($image.tag | default .Chart.AppVersion) (empty $image.digest | ternary "" (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- $server := .Values.apiServer }}
{{- if or $server.host $server.useNodeIP .Values.extraEnv }}
env:
  {{- if or $server.host $server.useNodeIP }}
  - name: KUBERNETES_SERVICE_HOST
    {{- if $server.host }}
    value: {{ quote $server.host }}
    {{- else }}
    valueFrom: {fieldRef: {fieldPath: status.hostIP}}
    {{- end }}
  - name: KUBERNETES_SERVICE_PORT
    value: {{ quote $server.port }}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: api-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- with concat ((include "sacm.files" . | fromYaml).mounts | default list) .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "sacm.podSpec" -}}
serviceAccountName: {{ include "sacm.serviceAccountName" . | quote }}
# The automatic volume needs kube-root-ca.crt, which this Pod may be about to create.
automountServiceAccountToken: false
enableServiceLinks: false
hostNetwork: {{ .Values.hostNetwork }}
# Cluster DNS may not be up yet, and is not needed.
dnsPolicy: Default
{{- $optional := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- range $field, $value := set $optional "securityContext" .Values.podSecurityContext }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
volumes:
  - name: api-token
    projected:
      sources:
        - serviceAccountToken: {path: token, expirationSeconds: 3600}
  {{- with concat ((include "sacm.files" . | fromYaml).volumes | default list) .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
