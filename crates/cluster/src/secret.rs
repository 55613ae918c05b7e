//! A Secret, and the facts of a token Secret, which leave its token out.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use parking_lot::Mutex;
use sa_jwt::{Jws, LONGEST_NAME, Payload};
use sa_policy::{CaDigest, Claims, Token, TokenSecret, Uid, date::DateLabel, health::NamedSecret};
use sa_runtime::{Facts, Key, Meta, Unknown};
use serde::{Deserialize, Serialize};

use crate::{Signed, Verifier, api, terms};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Secret {
    pub metadata: Meta,
    pub data: BTreeMap<String, ByteString>,
    pub r#type: String,
    immutable: Option<bool>,
    #[serde(flatten)]
    unknown: Unknown,
}

sa_runtime::slim!(Secret);

impl Secret {
    pub fn value(&self, key: &str) -> &[u8] {
        self.data.get(key).map_or(&[], |value| &value.0)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.data.insert(key.into(), ByteString(value.into()));
    }

    /// For the rare steps that must show it to the API server.
    pub fn token(&self) -> String {
        String::from_utf8_lossy(self.value("token")).into()
    }
}

pub struct SecretFacts {
    pub secret: TokenSecret,
    pub account: Option<Key>,
    /// `None` while there is no token.
    pub signed: Option<Signed>,
}

impl Facts for SecretFacts {
    type Source = Secret;

    fn of(source: &Secret) -> Self {
        Self::with(source, &Verifier::default(), false)
    }
}

impl SecretFacts {
    /// With `verify`, the signature is checked before the token's bytes are dropped.
    pub fn with(source: &Secret, verifier: &Verifier, verify: bool) -> Self {
        let (metadata, key) = (&source.metadata, source.metadata.key());
        let annotation = |name| metadata.annotation(name).unwrap_or_default();
        let (account, uid) = (annotation(api::ACCOUNT_ANNOTATION), annotation(api::UID_ANNOTATION));
        let restored = annotation(api::RESTORED_ANNOTATION);
        let bound_to = (!uid.is_empty()).then(|| bounded(uid));
        let restored_from =
            restored.split_once('/').filter(|(secret, _)| *secret == metadata.uid());

        let bytes = source.value("token");
        let jws = str::from_utf8(bytes).ok().and_then(Jws::parse);
        let signed = (!bytes.is_empty()).then(|| verifier.note(bytes, jws.as_ref(), verify));
        let payload = jws.map(|jws| jws.payload());
        let has_own_jti =
            matches!(&payload, Some(Payload::Legacy(claims)) if claims.jti == metadata.uid());
        let token = match payload {
            None if bytes.is_empty() => Token::Empty,
            Some(Payload::Legacy(claims)) => {
                classify(claims, [key.namespace(), key.name(), account])
            }
            Some(Payload::Bound(claims)) => signed
                .as_ref()
                .and_then(|signed| terms::grant(metadata, &claims, signed))
                .map_or(Token::OtherKind, |grant| Token::Renewed(grant.into())),
            Some(Payload::Other) => Token::OtherKind,
            None | Some(Payload::Malformed) => Token::Malformed,
        };
        let filled_here =
            has_own_jti || matches!(&token, Token::Renewed(grant) if grant.is_bound_here);
        let account = Key::addressable(key.namespace(), account);
        let secret = TokenSecret {
            account_name_invalid: account.is_none(),
            bound_to,
            created: metadata.created(),
            terminating: metadata.terminating(),
            immutable: source.immutable == Some(true),
            token,
            has_namespace: !source.value("namespace").is_empty(),
            ca: digest(source.value("ca.crt")),
            last_used: DateLabel::read(metadata.label(api::LAST_USED_LABEL)),
            invalid_since: DateLabel::read(metadata.label(api::INVALID_SINCE_LABEL)),
            keep: annotation(api::KEEP_ANNOTATION).trim().eq_ignore_ascii_case("true"),
            may_be_restored: !filled_here,
            terms: terms::read(metadata),
            restored_from: restored_from.map(|(_, account)| bounded(account).into()),
            reissue_requested: metadata
                .annotation(api::REISSUE_ANNOTATION)
                .zip(signed.as_ref())
                .is_some_and(|(request, signed)| {
                    request == api::fingerprint_text(signed.fingerprint)
                }),
        };
        Self { secret, account, signed }
    }

    /// Whether its token can be judged by its claims and its signature.
    pub fn is_verifiable(&self) -> bool {
        matches!(self.secret.token, Token::Own { .. } | Token::Foreign(_) | Token::Renewed(_))
    }

    /// The Secret and the account that its token names. `own` is this Secret's key.
    pub fn named_by_token(&self, own: &Key) -> Option<(Key, Key)> {
        match &self.secret.token {
            Token::Own { .. } | Token::Renewed(_) => Some((own.clone(), self.account.clone()?)),
            Token::Foreign(claims) => Key::addressable(&claims.namespace, &claims.secret)
                .zip(Key::addressable(&claims.namespace, &claims.account)),
            _ => None,
        }
    }

    /// This Secret, as the one that `token` names.
    pub fn as_named_by(&self, token: Option<&Signed>) -> NamedSecret<'_> {
        let same = |(own, other): (&Signed, &Signed)| own.fingerprint == other.fingerprint;
        NamedSecret {
            secret: &self.secret,
            holds_the_token: self.signed.as_ref().zip(token).is_some_and(same),
        }
    }
}

/// A UID that a tenant wrote. One that has to be cut is no account's.
fn bounded(uid: &str) -> Uid {
    uid[..uid.floor_char_boundary(LONGEST_NAME)].into()
}

fn classify(claims: sa_jwt::Claims, own_names: [&str; 3]) -> Token {
    let sa_jwt::Claims { namespace, secret, account, account_uid, .. } = claims;
    let account_uid = account_uid.as_str().into();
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
