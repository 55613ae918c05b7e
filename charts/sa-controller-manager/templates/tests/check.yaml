apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-check" (include "sacm.fullname" .) | quote }}
  namespace: {{ include "sacm.namespace" . | quote }}
  labels:
    {{- /* Another component, so that the Service and the PDB do not select it. */}}
    {{- set (include "sacm.labels" (list .) | fromYaml) "app.kubernetes.io/component" "check" | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "sacm.podSpec" . | nindent 2 }}
  containers:
    - name: check
      args:
        - check
        {{- include "sacm.args" . | nindent 8 }}
      {{- include "sacm.container" . | nindent 6 }}
