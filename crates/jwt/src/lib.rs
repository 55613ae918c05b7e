//! Signing keys, CA bundles and legacy ServiceAccount tokens. Nothing here touches a cluster or a
//! file, and no error or `Debug` output holds key or token bytes.

mod blocks;
pub mod ca;
mod jwks;
mod legacy;
mod signing_key;

pub use ca::CaBundle;
pub use jwks::KeySet;
pub use legacy::{LegacyClaims, Token};
pub use signing_key::{KeyError, SigningKey};
