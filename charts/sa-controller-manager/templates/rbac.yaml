{{- if .Values.rbac.create }}
{{- $name := include "sacm.fullname" . }}
{{- range $role := list
  (dict "kind" "ClusterRole" "name" $name "rules" (include "sacm.clusterRules" .))
  (dict "kind" "Role" "name" (print $name ":tracking") "namespace" "kube-system" "rules" (include "sacm.trackingRules" .))
  (dict "kind" "Role" "name" (print $name ":leader-election") "namespace" .Values.leaderElection.leaseNamespace "rules" (include "sacm.leaseRules" .)) }}
{{- $rules := list }}
{{- range fromYamlArray $role.rules }}
{{- $verbs := ternary (without .verbs "create" "update" "delete") .verbs $.Values.dryRun }}
{{- if $verbs }}{{ $rules = append $rules (set . "verbs" $verbs) }}{{ end }}
{{- end }}
{{- if $rules }}
{{- $metadata := set (pick $role "name" "namespace") "labels" (include "sacm.labels" (list $) | fromYaml) | toYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata:
  {{- nindent 2 $metadata }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata:
  {{- nindent 2 $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role.kind }}, name: {{ quote $role.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "sacm.serviceAccountName" $ | quote }}, namespace: {{ include "sacm.namespace" $ | quote }}}
{{- end }}
{{- end }}
{{- end }}
