//! The public keys that an API server publishes at `/openid/v1/jwks`.

use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct KeySet {
    keys: Vec<Jwk>,
}

#[derive(Debug, Deserialize)]
struct Jwk {
    #[serde(default)]
    kid: String,
}

impl KeySet {
    pub fn lists(&self, key_id: &str) -> bool {
        self.keys.iter().any(|key| key.kid == key_id)
    }
}
