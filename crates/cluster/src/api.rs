//! The names by which Kubernetes knows the things that these controllers touch.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    authentication::v1::TokenReview,
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Namespace, Node, Pod, Secret, ServiceAccount},
    events::v1::Event,
};
use sa_jwt::Fingerprint;
use sa_runtime::{Collection, Key, Kind};

pub const NAMESPACES: Kind = Kind::of::<Namespace>();
pub const ACCOUNTS: Kind = Kind::of::<ServiceAccount>();
pub const SECRETS: Kind = Kind::of::<Secret>();
pub const CONFIG_MAPS: Kind = Kind::of::<ConfigMap>();
pub const PODS: Kind = Kind::of::<Pod>();
pub const NODES: Kind = Kind::of::<Node>();
pub const EVENTS: Kind = Kind::of::<Event>();
pub const TOKEN_REVIEWS: Kind = Kind::of::<TokenReview>();
pub const TOKEN_REQUESTS: Kind = Kind { plural: "serviceaccounts/token", ..ACCOUNTS };

/// The kinds whose references protect a token from the cleaner.
pub const POD_SPEC_HOLDERS: [Kind; 6] = [
    PODS,
    Kind::of::<Deployment>(),
    Kind::of::<StatefulSet>(),
    Kind::of::<DaemonSet>(),
    Kind::of::<Job>(),
    Kind::of::<CronJob>(),
];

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
pub const LIFETIME_ANNOTATION: &str = "sa-controller-manager/lifetime";
pub const EXPIRES_ANNOTATION: &str = "sa-controller-manager/expires";
/// The fingerprint of the short-lived token that we last wrote. It shows any edit of the token, and
/// tells our tokens from ones that a user put there.
pub const RENEWED_ANNOTATION: &str = "sa-controller-manager/renewed";
/// Who set the `invalid-since` label, and to what: `expiry/DATE` or `retire/DATE`.
pub const DISABLED_ANNOTATION: &str = "sa-controller-manager/disabled";
/// On the Lease: the controllers that the leader runs, with commas between them.
pub const CONTROLLERS_ANNOTATION: &str = "sa-controller-manager/controllers";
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

/// A fingerprint as annotations hold it.
pub fn fingerprint_text(fingerprint: Fingerprint) -> String {
    format!("{:032x}", u128::from_be_bytes(fingerprint))
}
