{{- define "sacm.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "sacm.fullname" -}}
{{- $name := include "sacm.name" . -}}
{{- $derived := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{ .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "sacm.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "sacm.serviceAccountName" -}}
{{- if .Values.serviceAccount.create -}}
{{ .Values.serviceAccount.name | default (include "sacm.fullname" .) }}
{{- else -}}
{{ required "set serviceAccount.name: the default account may not exist until this chart's Pod has created it" .Values.serviceAccount.name }}
{{- end -}}
{{- end }}

{{- define "sacm.selectorLabels" -}}
app.kubernetes.io/name: {{ include "sacm.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end }}

{{/* Takes the root context, then any labels to add. Ours win, so that selectors keep matching. */}}
{{- define "sacm.labels" -}}
{{- $root := first . -}}
{{- $labels := dict -}}
{{- range $extra := prepend (rest .) $root.Values.commonLabels }}{{ $_ := mergeOverwrite $labels $extra }}{{ end -}}
{{- $_ := mergeOverwrite $labels (include "sacm.selectorLabels" $root | fromYaml) (dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_")) -}}
{{ toYaml $labels }}
{{- end }}

{{/* Takes the same list as sacm.labels. */}}
{{- define "sacm.metadata" -}}
name: {{ include "sacm.fullname" (first .) | quote }}
namespace: {{ include "sacm.namespace" (first .) | quote }}
labels:
  {{- include "sacm.labels" . | nindent 2 }}
{{- end }}

{{- define "sacm.controllers" -}}
{{- $names := dict
  "serviceAccount" "serviceaccount-controller"
  "token" "serviceaccount-token-controller"
  "legacyTokenTracking" "legacy-token-tracking-controller"
  "legacyTokenCleaner" "legacy-serviceaccount-token-cleaner-controller"
  "rootCAPublisher" "root-ca-certificate-publisher-controller"
  "tokenRenewal" "token-renewal-controller"
  "tokenExpiry" "token-expiry-controller" -}}
{{- $enabled := list -}}
{{- range $key, $on := .Values.controllers }}{{ if $on }}{{ $enabled = append $enabled (get $names $key) }}{{ end }}{{ end -}}
{{ join "," $enabled | required "every controller is off; turn one on under controllers" }}
{{- end }}
