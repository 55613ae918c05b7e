{{- $policy := .Values.admissionPolicy | default dict -}}
{{- if $policy.enabled -}}
{{- if semverCompare "<1.30-0" .Capabilities.KubeVersion.Version }}
{{- fail "admissionPolicy needs Kubernetes 1.30 or later; upgrade the cluster, or switch it off" }}
{{- end }}
{{- $name := include "sacm.fullname" . | quote -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sacm.labels" (list .) | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
    {{- with $policy.excludedNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    {{- end }}
  matchConditions:
    - name: token-secret
      expression: has(object.type) && object.type == 'kubernetes.io/service-account-token'
  validations:
    - expression: >-
        has(object.metadata.annotations) &&
        ['sa-controller-manager/lifetime', 'sa-controller-manager/expires'].exists(key, key in object.metadata.annotations)
      message: >-
        This token would never expire. Annotate the Secret with sa-controller-manager/lifetime=24h to have it
        renewed, or with sa-controller-manager/expires=YYYY-MM-DD.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "sacm.labels" (list .) | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $policy.action | default "Warn" }}]
{{- end }}
