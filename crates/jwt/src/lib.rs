//! Signing keys, CA bundles and ServiceAccount tokens. Nothing here touches a cluster or a
//! file, and no error or `Debug` output holds key or token bytes.

mod blocks;
pub mod ca;
mod jwks;
mod jws;
pub mod key_file;
mod legacy;
mod public_key;
mod signing_key;

pub use ca::CaBundle;
pub use jwks::KeySet;
pub use jws::{Bound, BoundClaims, Claims, Fingerprint, Jws, LONGEST_NAME, Payload, fingerprint};
pub use key_file::KeyFile;
pub use legacy::{LegacyClaims, Token};
pub use public_key::{KeyId, PublicKey};
pub use signing_key::{KeyError, SigningKey};
