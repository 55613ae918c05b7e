{{/* Kubernetes cannot limit `create` by name, so each `create` is a rule of its own. */}}

{{- define "sacm.clusterRules" -}}
{{- $on := .Values.controllers -}}
{{- if or $on.serviceAccount $on.rootCAPublisher }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}
{{- if or $on.serviceAccount $on.token $on.legacyTokenCleaner $on.tokenRenewal }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [list, watch]}
{{- end }}
{{- if $on.serviceAccount }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}
{{- end }}
{{- if $on.token }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, update]}
{{- end }}
{{- if $on.tokenRenewal }}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
{{- end }}
{{- if or $on.token $on.tokenRenewal }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {nonResourceURLs: [/openid/v1/jwks], verbs: [get]}
{{- end }}
{{- if or $on.token $on.legacyTokenCleaner }}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, update, delete]}
{{- else if or $on.tokenRenewal $on.tokenExpiry }}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, update]}
{{- end }}
{{- if $on.legacyTokenCleaner }}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
{{- end }}
{{- if $on.rootCAPublisher }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- end }}
{{- if or $on.token $on.legacyTokenCleaner $on.rootCAPublisher $on.tokenRenewal $on.tokenExpiry }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- end }}

{{- define "sacm.trackingRules" -}}
{{- $on := .Values.controllers -}}
{{- if or $on.legacyTokenTracking $on.legacyTokenCleaner }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kube-apiserver-legacy-service-account-token-tracking]
  verbs: [get{{ if $on.legacyTokenTracking }}, list, watch, update{{ end }}]
{{- end }}
{{- if $on.legacyTokenTracking }}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- end }}
{{- end }}

{{- define "sacm.leaseRules" -}}
{{- if and .Values.leaderElection.enabled (not .Values.dryRun) }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote .Values.leaderElection.leaseName }}]
  verbs: [get, list, watch, update]
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- end }}
{{- end }}
