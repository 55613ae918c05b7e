apiVersion: v2
name: sa-controller-manager
description: Kubernetes' ServiceAccount controllers as one small binary
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.29.0-0"
keywords:
  - serviceaccount
  - token
  - kube-controller-manager
