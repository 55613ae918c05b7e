//! A set of verifying keys, such as an API server publishes at `/openid/v1/jwks`.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use serde::Deserialize;

use crate::{Jws, PublicKey, blocks};

#[derive(Debug, Default)]
pub struct KeySet(pub Vec<PublicKey>);

#[derive(Deserialize)]
struct Document {
    keys: Vec<Jwk>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kid: Option<String>,
    kty: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl KeySet {
    /// `None` if it is no JWKS. Keys of a kind that Kubernetes does not use are left out.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let document: Document = serde_json::from_str(&blocks::text(bytes)).ok()?;
        Some(Self(document.keys.iter().filter_map(Jwk::key).collect()))
    }

    pub fn get(&self, key_id: &str) -> Option<&PublicKey> {
        self.0.iter().find(|key| **key.id() == *key_id)
    }

    /// The key that signed `token`. One from before Kubernetes 1.16 names none, so all are tried.
    pub fn signer_of(&self, token: &Jws<'_>) -> Option<&PublicKey> {
        let named = |key: &&PublicKey| token.key_id().is_none_or(|id| **key.id() == *id);
        self.0.iter().filter(named).find(|key| key.verifies(token))
    }
}

impl Jwk {
    fn key(&self) -> Option<PublicKey> {
        let decode = |text: &str| BASE64URL.decode(text.trim_end_matches('=')).ok();
        let key = match &*self.kty {
            "RSA" => PublicKey::from_rsa(&decode(&self.n)?, &decode(&self.e)?)?,
            "EC" => PublicKey::from_der(&[vec![4], decode(&self.x)?, decode(&self.y)?].concat())?,
            _ => return None,
        };
        Some(match &self.kid {
            Some(id) => key.with_id(id),
            None => key,
        })
    }
}
