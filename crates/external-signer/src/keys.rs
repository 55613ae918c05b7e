//! What a signer signs with and publishes, as one consistent set.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use sa_jwt::{PublicKey, SigningKey};

use crate::protocol::{FetchKeysResponse, Key, Timestamp};

/// A new key is fetched as soon as a token names it, so this bounds only how long a retired one lives.
const REFRESH_HINT_SECONDS: i64 = 10;

pub struct Keys {
    pub(crate) signing: Arc<SigningKey>,
    pub(crate) header: String,
    pub(crate) published: FetchKeysResponse,
}

impl Keys {
    /// A key in both lists is hidden, unless it signs: the API server refuses such tokens.
    pub fn new(signing: SigningKey, discoverable: &[PublicKey], hidden: &[PublicKey]) -> Self {
        let mut keys: Vec<Key> = Vec::new();
        for key in [signing.public()].into_iter().chain(discoverable).chain(hidden) {
            if keys.iter().all(|known| *known.key_id != **key.id()) {
                let hide = !keys.is_empty() && hidden.iter().any(|hidden| hidden.id() == key.id());
                keys.push(Key {
                    key_id: key.id().to_string(),
                    key: key.der().into(),
                    exclude_from_oidc_discovery: hide,
                });
            }
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let data_timestamp =
            Some(Timestamp { seconds: now.as_secs() as i64, nanos: now.subsec_nanos() as i32 });
        Self {
            header: signing.typed_header(),
            signing: Arc::new(signing),
            published: FetchKeysResponse {
                keys,
                data_timestamp,
                refresh_hint_seconds: REFRESH_HINT_SECONDS,
            },
        }
    }

    pub fn signing_key_id(&self) -> &str {
        self.signing.id()
    }

    pub fn count(&self) -> usize {
        self.published.keys.len()
    }

    /// The ids of our keys that `newer` lacks.
    pub fn dropped_by(&self, newer: &Self) -> Vec<&str> {
        let is_kept = |id: &&str| newer.published.keys.iter().any(|key| key.key_id == *id);
        self.published.keys.iter().map(|key| &*key.key_id).filter(|id| !is_kept(id)).collect()
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.published.keys == other.published.keys
    }
}
