//! A slim type for each kind, and the facts that the policy asks of it.

mod account;
mod config_map;
mod namespace;
pub mod pod_spec;
mod secret;

pub use account::{AccountFacts, ServiceAccount};
pub use config_map::{CaOwnership, ConfigMap, RootCaFacts, TrackingFacts};
pub use namespace::NamespaceFacts;
pub use secret::{Secret, SecretFacts};
