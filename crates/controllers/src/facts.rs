//! From an object's bytes to the facts that the policy asks for. The rest is skipped undecoded.

mod account;
mod config_map;
mod namespace;
pub(crate) mod pod_spec;
mod secret;

pub(crate) use account::{AccountFacts, unlist_secrets};
pub use config_map::RootCaFacts;
pub(crate) use config_map::{TrackingFacts, ca_in};
pub(crate) use namespace::NamespaceFacts;
pub(crate) use secret::{SecretFacts, is_token_secret};
pub use secret::{fingerprint_in, token_in};
