//! The cluster as this program sees it: slim Kubernetes types, the facts that they give, and which
//! keys and tokens the API server trusts.

mod account;
pub mod api;
mod config_map;
mod namespace;
pub mod pod_spec;
mod secret;
mod signing;
pub mod terms;
pub mod verifier;

pub use account::{AccountFacts, ServiceAccount};
pub use config_map::{CaOwnership, ConfigMap, RootCaFacts, TrackingFacts};
pub use namespace::NamespaceFacts;
pub use secret::{Secret, SecretFacts};
pub use signing::{KeyHandle, KeySource, Trust};
pub use verifier::{Review, Signed, Verifier};
