{{/* What the controllers' Pod and the test Pod have in common. */}}

{{- define "sacm.args" -}}
- --controllers={{ include "sacm.controllers" . }}
{{- if .Values.dryRun }}
- --dry-run
{{- else if and .Values.controllers.token .Values.signingKey.endpoint }}
{{- $socket := .Values.signingKey.endpoint }}
- {{ print "--service-account-signing-endpoint=" (hasPrefix "/" $socket | ternary (print "/run/signer/" (base $socket)) $socket) | quote }}
{{- else if .Values.controllers.token }}
- --service-account-private-key-file=/etc/sa-controller-manager/signing-key/sa.key
{{- end }}
{{- with .Values.defaultServiceAccount }}
{{- if kindIs "bool" .automount }}
- --default-service-account-automount={{ .automount }}
{{- end }}
{{- with .imagePullSecrets }}
- --default-service-account-image-pull-secrets={{ join "," . }}
{{- end }}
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

{{/* Each of these two is empty, or a volume and its mount. */}}
{{- define "sacm.signingKey" -}}
{{- $key := .Values.signingKey -}}
{{- if and .Values.controllers.token (not .Values.dryRun) }}
{{- if ne (len (compact (list $key.existingSecret $key.hostPath $key.endpoint))) 1 }}
{{- fail "the signing key needs exactly one source: signingKey.existingSecret (a Secret with sa.key and ca.crt), signingKey.hostPath (a file on the node; on kubeadm, use -f values-kubeadm.yaml) or signingKey.endpoint (an external signer). On a managed cluster, use -f values-managed.yaml. To only observe, use -f values-observe.yaml" }}
{{- else if not $key.endpoint }}
{{- include "sacm.file" (dict "volume" "signing-key" "file" "sa.key" "source" $key) }}
{{- else if hasPrefix "/" $key.endpoint }}
{{- if has (dir $key.endpoint) (list "/" "/etc" "/etc/kubernetes" "/etc/kubernetes/pki" "/run" "/tmp" "/var" "/var/lib" "/var/run") }}
{{- fail "the folder of signingKey.endpoint is mounted whole, so give the socket one of its own, such as /var/run/sa-signer" }}
{{- end }}
volume: {name: signer, hostPath: {path: {{ dir $key.endpoint | quote }}, type: Directory}}
mount: {name: signer, mountPath: /run/signer, readOnly: true}
{{- else if not .Values.hostNetwork }}
{{- fail "an abstract socket in signingKey.endpoint can be reached only with hostNetwork: true" }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sacm.rootCA" -}}
{{- $ca := deepCopy .Values.rootCA -}}
{{- if not (or $ca.existingSecret $ca.hostPath) }}{{ $_ := set $ca "existingSecret" .Values.signingKey.existingSecret }}{{ end -}}
{{- $sources := len (compact (list $ca.existingSecret $ca.hostPath)) -}}
{{- $on := .Values.controllers -}}
{{- $isNeeded := and (or $on.token $on.rootCAPublisher) (not .Values.dryRun) -}}
{{- if or (eq $sources 2) (and (eq $sources 0) $isNeeded) }}
{{- fail "the CA needs exactly one source: rootCA.existingSecret (a Secret with ca.crt) or rootCA.hostPath (a file on the node)" }}
{{- end }}
{{- include "sacm.file" (dict "volume" "root-ca" "file" "ca.crt" "source" $ca) }}
{{- end }}

{{- define "sacm.file" }}
volume:
  name: {{ .volume }}
  {{- if .source.hostPath }}
  hostPath: {path: {{ quote .source.hostPath }}, type: File}
  {{- else if .source.existingSecret }}
  secret:
    secretName: {{ quote .source.existingSecret }}
    defaultMode: 288 # 0440
    items: [{key: {{ quote .source.secretKey }}, path: {{ .file }}}]
  {{- else }}
  # Something else publishes it, since this release does not.
  configMap: {name: kube-root-ca.crt}
  {{- end }}
mount:
  name: {{ .volume }}
  mountPath: /etc/sa-controller-manager/{{ .volume }}{{ if .source.hostPath }}/{{ .file }}{{ end }}
  readOnly: true
{{- end }}

{{/* Takes the root context and "volume" or "mount". */}}
{{- define "sacm.credentials" -}}
{{- $root := first . -}}
{{ pluck (last .) (include "sacm.signingKey" $root | fromYaml) (include "sacm.rootCA" $root | fromYaml) | toYaml }}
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
  {{- include "sacm.credentials" (list . "mount") | nindent 2 }}
  {{- with .Values.extraVolumeMounts }}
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
  {{- include "sacm.credentials" (list . "volume") | nindent 2 }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
