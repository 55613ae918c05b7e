//! A token Secret without its token.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use parking_lot::Mutex;
use sa_jwt::{Jws, Payload};
use sa_policy::{CaDigest, Claims, Token, TokenSecret, date::DateLabel, health::Home};
use sa_runtime::{
    Error, Key,
    object::{Facts, Meta, Object, Text},
};
use serde::Deserialize;

use crate::{
    api,
    tokens::History,
    verifier::{Signed, Verifier},
};

/// Room for some 40,000 ordinary Secrets. Beyond it, a fill costs a GET as well.
const BODY_BUDGET: usize = 16 * 1024 * 1024;
static BODY_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct SecretFacts {
    pub secret: TokenSecret,
    pub account: Option<Key>,
    /// `None` while there is no token.
    pub signed: Option<Signed>,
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
    #[serde(borrow, rename = "sa-controller-manager/reissue")]
    reissue: Option<Text<'a>>,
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
        Self::read_with(json, &Verifier::default(), false)
    }

    fn inherit(&mut self, previous: &Self) {
        self.history = previous.history.clone();
    }
}

impl SecretFacts {
    /// With `verify`, the signature is checked before the token's bytes are dropped.
    pub fn read_with(json: &str, verifier: &Verifier, verify: bool) -> Result<Object<Self>, Error> {
        let Wire { metadata, data, immutable } = serde_json::from_str(json)?;
        let Annotations { account, uid, keep, reissue } = &metadata.annotations;
        let bound_to = (!uid.is_empty()).then(|| Arc::<str>::from(&**uid));

        let bytes = data.token();
        let jws = str::from_utf8(&bytes).ok().and_then(Jws::parse);
        let signed = (!bytes.is_empty()).then(|| verifier.note(&bytes, jws.as_ref(), verify));
        let token = match jws.map(|jws| jws.payload()) {
            None if bytes.is_empty() => Token::Empty,
            Some(Payload::Legacy(claims)) => {
                classify(claims, [&metadata.namespace, &metadata.name, account], bound_to.as_ref())
            }
            Some(Payload::Bound(_) | Payload::Other) => Token::OtherKind,
            None | Some(Payload::Malformed) => Token::Malformed,
        };
        let account = Key::addressable(&metadata.namespace, account);
        let secret = TokenSecret {
            account_name_invalid: account.is_none(),
            bound_to,
            created: metadata.created(),
            terminating: metadata.terminating(),
            immutable,
            token,
            has_namespace: data.namespace.is_some_and(|namespace| !namespace.is_empty()),
            ca: data.ca.and_then(|ca| digest(&ca)),
            last_used: DateLabel::read(metadata.labels.last_used.as_deref()),
            invalid_since: DateLabel::read(metadata.labels.invalid_since.as_deref()),
            keep: keep.trim().eq_ignore_ascii_case("true"),
            reissue_requested: (reissue.as_ref().zip(signed.as_ref())).is_some_and(
                |(request, signed)| **request == api::reissue_request(signed.fingerprint),
            ),
        };
        let body = if secret.has_token() {
            None
        } else {
            Body::keep(metadata.without_managed_fields(json))
        };
        Ok(metadata.with(Self { secret, account, signed, body, history: Arc::default() }))
    }

    pub fn is_legacy(&self) -> bool {
        matches!(self.secret.token, Token::Own { .. } | Token::Foreign(_))
    }

    /// The Secret and the account that its token names. `own` is this Secret's key.
    pub fn named_by_token(&self, own: &Key) -> Option<(Key, Key)> {
        match &self.secret.token {
            Token::Own { .. } => Some((own.clone(), self.account.clone()?)),
            Token::Foreign(claims) => Key::addressable(&claims.namespace, &claims.secret)
                .zip(Key::addressable(&claims.namespace, &claims.account)),
            _ => None,
        }
    }

    /// This Secret, as the one that `token` names.
    pub fn as_home_of(&self, token: Option<&Signed>) -> Home<'_> {
        let same = |(own, other): (&Signed, &Signed)| own.fingerprint == other.fingerprint;
        Home {
            secret: &self.secret,
            holds_the_token: self.signed.as_ref().zip(token).is_some_and(same),
        }
    }
}

/// The token in a Secret, for the rare steps that must show it to the API server.
pub fn token_in(json: &str) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&serde_json::from_str::<Wire<'_>>(json)?.data.token()).into())
}

/// `None` if the Secret has no token.
pub fn fingerprint_in(json: &str) -> Result<Option<u128>, Error> {
    Ok(SecretFacts::read(json)?.facts.signed.map(|signed| signed.fingerprint))
}

impl Data<'_> {
    fn token(&self) -> Vec<u8> {
        self.token.as_ref().and_then(|token| BASE64.decode(&**token).ok()).unwrap_or_default()
    }
}

fn classify(claims: sa_jwt::Claims, own_names: [&str; 3], bound_to: Option<&Arc<str>>) -> Token {
    let sa_jwt::Claims { namespace, secret, account, account_uid, .. } = claims;
    let account_uid = bound_to
        .filter(|uid| ***uid == account_uid)
        .map_or_else(|| account_uid.as_str().into(), Arc::clone);
    if [&namespace, &secret, &account] == own_names {
        Token::Own { account_uid }
    } else {
        Token::Foreign(Box::new(Claims {
            namespace: namespace.into(),
            secret: secret.into(),
            account: account.into(),
            account_uid,
        }))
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
    fn keep(json: String) -> Option<Self> {
        if BODY_BYTES.load(Ordering::Relaxed) + json.len() > BODY_BUDGET {
            return None;
        }
        BODY_BYTES.fetch_add(json.len(), Ordering::Relaxed);
        Some(Self(json.into()))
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
        assert!(size_of::<Object<SecretFacts>>() <= 256);
    }
}
