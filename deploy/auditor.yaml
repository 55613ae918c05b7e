# All that `sa-controller-manager audit` reads. It allows no change, but whoever can read Secrets holds
# every token, so grant it with care:
#
#   kubectl create clusterrolebinding auditors --clusterrole=sa-controller-manager-auditor --user=NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sa-controller-manager-auditor
rules:
  # The tokens and their accounts
  - {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [get, list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # Whether they work
  - {nonResourceURLs: [/openid/v1/jwks], verbs: [get]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # Since when their use is tracked
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-apiserver-legacy-service-account-token-tracking]
    verbs: [get]
  # Who uses them
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  # What they may do
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list]
  # For --find-copies
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
