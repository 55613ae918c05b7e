# The key that signs tokens: the one that kube-controller-manager has. Give exactly one source.
# No value takes the key itself, since Helm would store it with the release.
signingKey:
  # A Secret in the release's namespace, and the key under which it holds the PEM file.
  existingSecret: ""
  secretKey: sa.key
  # Or a file on the node. See values-kubeadm.yaml.
  hostPath: ""
  # Or an ExternalJWTSigner on the node: its socket's path, whose folder is mounted, or @name with
  # hostNetwork. The signer must admit podSecurityContext.runAsUser.
  endpoint: ""

# The CA bundle to publish. The Pod also verifies the API server with it.
rootCA:
  # Defaults to signingKey.existingSecret.
  existingSecret: ""
  secretKey: ca.crt
  hostPath: ""

# RBAC covers only the controllers that are on.
controllers:
  serviceAccount: true
  token: true
  legacyTokenTracking: true
  legacyTokenCleaner: true
  rootCAPublisher: true
  # These two act only on annotated Secrets, and need no key. See values-managed.yaml.
  tokenRenewal: true
  tokenExpiry: true

# Warn of, or Deny, new token Secrets that have neither a lifetime nor an expiry date.
# Needs Kubernetes 1.30.
admissionPolicy:
  enabled: false
  action: Warn
  excludedNamespaces: []

# Log and count what would be done, with read-only RBAC and no key. See values-observe.yaml.
dryRun: false

# What each new default ServiceAccount is given. Existing ones are never changed.
defaultServiceAccount:
  # false meets CIS benchmark check 5.1.5. null leaves the field unset, as Kubernetes does.
  automount: null
  imagePullSecrets: []

# How long a token Secret that is empty or restored may wait for its ServiceAccount.
missingServiceAccountGracePeriod: 5m
# Keep this equal to kube-controller-manager's, if you have set it there.
legacyTokenCleanUpPeriod: 8760h
legacyTokenCleanUpInterval: 24h

leaderElection:
  enabled: true
  # Fixed, so that two releases in one cluster share one leader.
  leaseName: sa-controller-manager
  leaseNamespace: kube-system
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

# Where the API server is. By default the kubernetes Service, which needs kube-proxy.
apiServer:
  host: ""
  # Use the address of the Pod's own node instead of host.
  useNodeIP: false
  # Applies with host or useNodeIP.
  port: 6443

logging:
  format: text
  verbosity: 0

image:
  # No image is published. Build one with `make image`, and push it or load it onto the nodes.
  repository: sa-controller-manager
  # Defaults to the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}

# Or DaemonSet, which runs one Pod on each node that nodeSelector matches, and is not drained.
kind: Deployment
# For a Deployment.
replicaCount: 2

serviceAccount:
  create: true
  name: ""
  annotations: {}

rbac:
  create: true

podLabels: {}
podAnnotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Enough for about 22,000 tokens; docs/performance.md has the sizing rule. There is no memory
# limit, since being killed at one would stop every namespace from getting its account.
resources:
  requests:
    cpu: 10m
    memory: 32Mi

priorityClassName: system-cluster-critical
hostNetwork: false
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# For a Deployment. Defaults to a soft spread across nodes.
topologySpreadConstraints: []

# Created only for a Deployment with more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
  # Replaces maxUnavailable when set.
  minAvailable: ""
  unhealthyPodEvictionPolicy: AlwaysAllow

metrics:
  # Serves the probes too. With hostNetwork it must be free on the node.
  port: 8080

service:
  annotations: {}

# These two need the Prometheus Operator's CRDs. kube-prometheus-stack picks up only those with
# its own release label: additionalLabels: {release: kube-prometheus-stack}.
serviceMonitor:
  enabled: false
  additionalLabels: {}
  interval: 30s
  scrapeTimeout: 10s
  relabelings: []
  metricRelabelings: []

prometheusRule:
  enabled: false
  additionalLabels: {}
  namespace: ""
  # The alerts' label matchers. Defaults to the job and namespace that the ServiceMonitor gives.
  selector: ""
  # Label matchers for the metrics of `signer`, such as job="sa-signer". Giving them adds its alerts.
  signerSelector: ""
  # More token Secrets than this deleted in ten minutes is a surge.
  deletionSurge: 100
  # Added to the built-in alerts.
  rules: []

grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Has no effect with hostNetwork.
networkPolicy:
  enabled: false
  # Defaults to the metrics port, from anywhere.
  ingress: []
  egress:
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
        # For an apiServer.host that is a name.
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraObjects: []
