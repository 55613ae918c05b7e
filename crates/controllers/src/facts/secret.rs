//! A token Secret without its token.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use parking_lot::Mutex;
use sa_policy::{CaDigest, TokenSecret, date::DateLabel};
use sa_runtime::{
    Error, Key,
    object::{self, Facts, Meta, Object, Text},
};
use serde::Deserialize;

use crate::tokens::History;

/// Room for some 40,000 ordinary Secrets. Beyond it, a fill costs a GET as well.
const BODY_BUDGET: usize = 16 * 1024 * 1024;
static BODY_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct SecretFacts {
    pub secret: TokenSecret,
    pub account: Option<Key>,
    /// Kept only while there is no token, so that the fill is a single request.
    pub body: Option<Body>,
    /// Shared by all versions of this Secret.
    pub history: Arc<Mutex<History>>,
}

pub(crate) struct Body(Box<str>);

#[derive(Deserialize)]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Meta<'a, Labels<'a>, Annotations<'a>>,
    #[serde(borrow, default)]
    data: Data<'a>,
    #[serde(default)]
    immutable: bool,
}

#[derive(Default, Deserialize)]
struct Labels<'a> {
    #[serde(borrow, rename = "kubernetes.io/legacy-token-last-used")]
    last_used: Option<Text<'a>>,
    #[serde(borrow, rename = "kubernetes.io/legacy-token-invalid-since")]
    invalid_since: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations<'a> {
    #[serde(borrow, rename = "kubernetes.io/service-account.name")]
    account: Text<'a>,
    #[serde(borrow, rename = "kubernetes.io/service-account.uid")]
    uid: Text<'a>,
    #[serde(borrow, rename = "sa-controller-manager/keep")]
    keep: Text<'a>,
}

#[derive(Default, Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    token: Option<Text<'a>>,
    #[serde(borrow)]
    namespace: Option<Text<'a>>,
    #[serde(borrow, rename = "ca.crt")]
    ca: Option<Text<'a>>,
}

impl Facts for SecretFacts {
    fn read(json: &str) -> Result<Object<Self>, Error> {
        let Wire { metadata, data, immutable } = serde_json::from_str(json)?;
        let Annotations { account, uid, keep } = &metadata.annotations;
        let account = Key::is_addressable(account).then(|| Key::new(&metadata.namespace, account));
        let has = |value: &Option<Text<'_>>| value.as_ref().is_some_and(|value| !value.is_empty());
        let secret = TokenSecret {
            account_name_invalid: account.is_none(),
            bound_to: (!uid.is_empty()).then(|| (**uid).into()),
            created: metadata.created(),
            terminating: metadata.terminating(),
            immutable,
            has_token: has(&data.token),
            has_namespace: has(&data.namespace),
            ca: data.ca.and_then(|ca| digest(&ca)),
            last_used: DateLabel::read(metadata.labels.last_used.as_deref()),
            invalid_since: DateLabel::read(metadata.labels.invalid_since.as_deref()),
            keep: keep.trim().eq_ignore_ascii_case("true"),
        };
        let body = if secret.has_token { None } else { Body::keep(json) };
        Ok(metadata.with(Self { secret, account, body, history: Arc::default() }))
    }

    fn inherit(&mut self, previous: &Self) {
        self.history = previous.history.clone();
    }
}

/// Remembers its last answer, since nearly every Secret holds the same CA.
fn digest(encoded: &str) -> Option<CaDigest> {
    static LAST: Mutex<(String, Option<CaDigest>)> = Mutex::new((String::new(), None));
    let mut last = LAST.lock();
    if last.0 != encoded {
        let ca = BASE64.decode(encoded).ok().filter(|ca| !ca.is_empty());
        *last = (encoded.to_owned(), ca.map(|ca| CaDigest(sa_jwt::ca::digest(&ca))));
    }
    last.1
}

impl Body {
    fn keep(json: &str) -> Option<Self> {
        if BODY_BYTES.load(Ordering::Relaxed) + json.len() > BODY_BUDGET {
            return None;
        }
        let body = Self(object::editable(json).ok()?.to_string().into());
        BODY_BYTES.fetch_add(body.0.len(), Ordering::Relaxed);
        Some(body)
    }

    pub fn json(&self) -> &str {
        &self.0
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        BODY_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_secret_without_a_token_keeps_its_body() {
        let read = |token: &str| {
            let secret = json!({ "metadata": { "name": "s" }, "data": { "token": token } });
            SecretFacts::read(&secret.to_string()).unwrap().facts
        };
        assert!(read("").body.is_some());
        assert!(read("eA==").body.is_none());
    }

    #[test]
    fn a_cached_secret_stays_small() {
        assert!(size_of::<Object<SecretFacts>>() <= 192);
    }
}
