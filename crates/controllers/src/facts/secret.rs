//! A token Secret without its token.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use parking_lot::Mutex;
use prost::Message;
use sa_jwt::{Jws, LONGEST_NAME, Payload};
use sa_policy::{CaDigest, Claims, Token, TokenSecret, date::DateLabel, health::Home};
use sa_runtime::{
    Draft, Error, Key,
    object::{Facts, Meta, Object},
    protobuf::Map,
};

use crate::{
    api,
    tokens::History,
    verifier::{Signed, Verifier},
};

/// Room for some 40,000 ordinary Secrets. Beyond it, a fill costs a GET as well.
const BODY_BUDGET: usize = 16 * 1024 * 1024;
const LARGEST_BODY: usize = 16 * 1024;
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

pub(crate) struct Body(Box<[u8]>);

#[derive(Message)]
#[prost(skip_debug)]
struct Wire {
    #[prost(btree_map = "string, bytes", tag = 2)]
    data: Map,
    #[prost(bytes, tag = 3)]
    r#type: Vec<u8>,
    #[prost(bool, tag = 5)]
    immutable: bool,
}

impl Facts for SecretFacts {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        Self::read_with(object, &Verifier::default(), false)
    }

    fn inherit(&mut self, previous: &Self) {
        self.history = previous.history.clone();
    }
}

impl SecretFacts {
    /// With `verify`, the signature is checked before the token's bytes are dropped.
    pub fn read_with(
        object: &[u8],
        verifier: &Verifier,
        verify: bool,
    ) -> Result<Object<Self>, Error> {
        let (metadata, wire) = (Meta::of(object)?, Wire::decode(object)?);
        let [account, uid, keep, reissue, restored] = [
            api::ACCOUNT_ANNOTATION,
            api::UID_ANNOTATION,
            api::KEEP_ANNOTATION,
            api::REISSUE_ANNOTATION,
            api::RESTORED_ANNOTATION,
        ]
        .map(|key| metadata.annotation(key).unwrap_or_default());
        let bound_to = (!uid.is_empty()).then(|| bounded(&uid));
        let restored_from = restored.split_once('/').filter(|(secret, _)| *secret == metadata.uid);

        let bytes = wire.value("token");
        let jws = str::from_utf8(bytes).ok().and_then(Jws::parse);
        let signed = (!bytes.is_empty()).then(|| verifier.note(bytes, jws.as_ref(), verify));
        let payload = jws.map(|jws| jws.payload());
        let filled_here =
            matches!(&payload, Some(Payload::Legacy(claims)) if claims.jti == metadata.uid);
        let token = match payload {
            None if bytes.is_empty() => Token::Empty,
            Some(Payload::Legacy(claims)) => {
                classify(claims, [&metadata.namespace, &metadata.name, &account], bound_to.as_ref())
            }
            Some(Payload::Bound(_) | Payload::Other) => Token::OtherKind,
            None | Some(Payload::Malformed) => Token::Malformed,
        };
        let account = Key::addressable(&metadata.namespace, &account);
        let secret = TokenSecret {
            account_name_invalid: account.is_none(),
            bound_to,
            created: metadata.created(),
            terminating: metadata.terminating(),
            immutable: wire.immutable,
            token,
            has_namespace: !wire.value("namespace").is_empty(),
            ca: digest(wire.value("ca.crt")),
            last_used: DateLabel::read(metadata.label(api::LAST_USED_LABEL).as_deref()),
            invalid_since: DateLabel::read(metadata.label(api::INVALID_SINCE_LABEL).as_deref()),
            keep: keep.trim().eq_ignore_ascii_case("true"),
            may_be_restored: !filled_here,
            restored_from: restored_from.map(|(_, account)| bounded(account).into()),
            reissue_requested: !reissue.is_empty()
                && signed
                    .as_ref()
                    .is_some_and(|signed| reissue == api::reissue_request(signed.fingerprint)),
        };
        let body = if secret.has_token() { None } else { Body::keep(Draft::of(object)?.encode()) };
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
pub fn token_in(object: &[u8]) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(Wire::decode(object)?.value("token")).into())
}

/// `None` if the Secret has no token.
pub fn fingerprint_in(object: &[u8]) -> Result<Option<u128>, Error> {
    Ok(SecretFacts::read(object)?.facts.signed.map(|signed| signed.fingerprint))
}

pub(crate) fn is_token_secret(object: &[u8]) -> bool {
    Wire::decode(object).is_ok_and(|secret| secret.r#type == api::TOKEN_SECRET_TYPE.as_bytes())
}

impl Wire {
    fn value(&self, key: &str) -> &[u8] {
        self.data.get(key).map_or(&[], Vec::as_slice)
    }
}

/// A UID that a tenant wrote. One that has to be cut is no account's.
fn bounded(uid: &str) -> Arc<str> {
    uid[..uid.floor_char_boundary(LONGEST_NAME)].into()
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
fn digest(ca: &[u8]) -> Option<CaDigest> {
    static LAST: Mutex<(Vec<u8>, Option<CaDigest>)> = Mutex::new((Vec::new(), None));
    if ca.is_empty() {
        return None;
    }
    let mut last = LAST.lock();
    if last.0 != ca {
        *last = (ca.to_owned(), Some(CaDigest(sa_jwt::ca::digest(ca))));
    }
    last.1
}

impl Body {
    fn keep(object: Vec<u8>) -> Option<Self> {
        if object.len() > LARGEST_BODY
            || BODY_BYTES.load(Ordering::Relaxed) + object.len() > BODY_BUDGET
        {
            return None;
        }
        BODY_BYTES.fetch_add(object.len(), Ordering::Relaxed);
        Some(Self(object.into()))
    }

    pub fn bytes(&self) -> &[u8] {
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
    use sa_runtime::protobuf::Fields;

    use super::*;

    #[test]
    fn only_a_secret_without_a_token_keeps_its_body() {
        let read = |token: &str| {
            let mut secret = Draft::new("s", Fields::default());
            secret.fields.set_entry(api::DATA, "token", Some(token));
            SecretFacts::read(&secret.encode()).unwrap().facts
        };
        assert!(read("").body.is_some());
        assert!(read("x").body.is_none());
    }

    #[test]
    fn a_cached_secret_stays_small() {
        assert!(size_of::<Object<SecretFacts>>() <= 256);
    }
}
