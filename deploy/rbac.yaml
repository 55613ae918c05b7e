# The identity and permissions of sa-controller-manager. Written by scripts/render-rbac.sh.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "sa-controller-manager"
  namespace: "kube-system"
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sa-controller-manager
rules:
  - apiGroups:
    - ""
    resources:
    - namespaces
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - serviceaccounts
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - serviceaccounts
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - serviceaccounts
    verbs:
    - get
    - update
  - apiGroups:
    - ""
    resources:
    - serviceaccounts/token
    verbs:
    - create
  - apiGroups:
    - authentication.k8s.io
    resources:
    - tokenreviews
    verbs:
    - create
  - nonResourceURLs:
    - /openid/v1/jwks
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - get
    - list
    - watch
    - update
    - delete
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
  - apiGroups:
    - apps
    resources:
    - deployments
    - statefulsets
    - daemonsets
    verbs:
    - list
  - apiGroups:
    - batch
    resources:
    - jobs
    - cronjobs
    verbs:
    - list
  - apiGroups:
    - ""
    resourceNames:
    - kube-root-ca.crt
    resources:
    - configmaps
    verbs:
    - get
    - list
    - watch
    - update
  - apiGroups:
    - ""
    resources:
    - configmaps
    verbs:
    - create
  - apiGroups:
    - events.k8s.io
    resources:
    - events
    verbs:
    - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sa-controller-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "sa-controller-manager"}
subjects:
  - {kind: ServiceAccount, name: "sa-controller-manager", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sa-controller-manager:tracking
  namespace: kube-system
rules:
  - apiGroups:
    - ""
    resourceNames:
    - kube-apiserver-legacy-service-account-token-tracking
    resources:
    - configmaps
    verbs:
    - get
    - list
    - watch
    - update
  - apiGroups:
    - ""
    resources:
    - configmaps
    verbs:
    - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sa-controller-manager:leader-election
  namespace: kube-system
rules:
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - sa-controller-manager
    resources:
    - leases
    verbs:
    - get
    - list
    - watch
    - update
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sa-controller-manager:tracking
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "sa-controller-manager:tracking"}
subjects:
  - {kind: ServiceAccount, name: "sa-controller-manager", namespace: "kube-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sa-controller-manager:leader-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "sa-controller-manager:leader-election"}
subjects:
  - {kind: ServiceAccount, name: "sa-controller-manager", namespace: "kube-system"}
