//! The names by which Kubernetes knows the things that these controllers touch.

use sa_runtime::{Collection, Key, Resource};

pub const NAMESPACES: Resource = Resource::new("v1", "Namespace", "namespaces");
pub const ACCOUNTS: Resource = Resource::new("v1", "ServiceAccount", "serviceaccounts");
pub const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");
pub const CONFIG_MAPS: Resource = Resource::new("v1", "ConfigMap", "configmaps");
pub const PODS: Resource = Resource::new("v1", "Pod", "pods");
pub const NODES: Resource = Resource::new("v1", "Node", "nodes");
pub const EVENTS: Resource = Resource::new("events.k8s.io/v1", "Event", "events");
pub const TOKEN_REVIEWS: Resource =
    Resource::new("authentication.k8s.io/v1", "TokenReview", "tokenreviews");

/// The kinds whose references protect a token from the cleaner.
pub const POD_SPEC_HOLDERS: [Resource; 6] = [
    PODS,
    Resource::new("apps/v1", "Deployment", "deployments"),
    Resource::new("apps/v1", "StatefulSet", "statefulsets"),
    Resource::new("apps/v1", "DaemonSet", "daemonsets"),
    Resource::new("batch/v1", "Job", "jobs"),
    Resource::new("batch/v1", "CronJob", "cronjobs"),
];

/// The field number of `data`, in Secrets and ConfigMaps alike.
pub const DATA: u32 = 2;
pub const JWKS_PATH: &str = "/openid/v1/jwks";
pub const TOKEN_SECRET_TYPE: &str = "kubernetes.io/service-account-token";
pub const ACCOUNT_ANNOTATION: &str = "kubernetes.io/service-account.name";
pub const UID_ANNOTATION: &str = "kubernetes.io/service-account.uid";
/// Asks for the token with this fingerprint to be replaced. Naming the token makes a request that
/// comes back with a backup, or with every `kubectl apply`, harmless.
pub const REISSUE_ANNOTATION: &str = "sa-controller-manager/reissue";
/// On the Lease: the key that the leader signs with. Empty while it cannot sign, and absent if its
/// token controller is off.
pub const KEY_ID_ANNOTATION: &str = "sa-controller-manager/signing-key-id";
/// On a restored Secret that waits: its own UID and its earlier account's, joined by a slash. The
/// first makes a note that comes back with a later backup void.
pub const RESTORED_ANNOTATION: &str = "sa-controller-manager/restored";
pub const KEEP_ANNOTATION: &str = "sa-controller-manager/keep";
pub const DESCRIPTION_ANNOTATION: &str = "kubernetes.io/description";
pub const LAST_USED_LABEL: &str = "kubernetes.io/legacy-token-last-used";
pub const INVALID_SINCE_LABEL: &str = "kubernetes.io/legacy-token-invalid-since";
pub const DEFAULT_ACCOUNT: &str = "default";
pub const ROOT_CA: &str = "kube-root-ca.crt";
pub const TRACKING_NAMESPACE: &str = "kube-system";
pub const TRACKING: &str = "kube-apiserver-legacy-service-account-token-tracking";

pub fn token_secrets() -> Collection {
    SECRETS.all().with_field("type", TOKEN_SECRET_TYPE)
}

pub fn root_cas() -> Collection {
    CONFIG_MAPS.all().with_field("metadata.name", ROOT_CA)
}

pub fn tracking_key() -> Key {
    Key::new(TRACKING_NAMESPACE, TRACKING)
}

pub fn reissue_request(fingerprint: u128) -> String {
    format!("{fingerprint:032x}")
}
