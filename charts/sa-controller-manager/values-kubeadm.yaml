# For a kubeadm cluster. Install into kube-system: PodSecurity's baseline level, which other
# namespaces often enforce, refuses hostPath and hostNetwork.

# The two files, never their folder: it also holds the CA's private key.
signingKey:
  hostPath: /etc/kubernetes/pki/sa.key
rootCA:
  hostPath: /etc/kubernetes/pki/ca.crt

# One Pod on each control-plane node, which stays through a drain, as kube-controller-manager does.
kind: DaemonSet

# kube-proxy and the CNI need kube-root-ca.crt to start, so this Pod cannot need them.
hostNetwork: true
apiServer:
  useNodeIP: true
  port: 6443
metrics:
  port: 10357

nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - {operator: Exists}

# sa.key is readable by root alone. Owning it is enough, so every capability stays dropped.
podSecurityContext:
  runAsNonRoot: false
  runAsUser: 0
  runAsGroup: 0
  fsGroup: 0
