//! Taking a token apart. Nothing in it can be believed until its signature is checked.

use std::collections::BTreeMap;

use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use serde::Deserialize;

use crate::legacy::ISSUER;

/// No object has a longer name or UID.
pub const LONGEST_NAME: usize = 253;

/// Identifies a token without revealing it. As bytes, since a `u128` would pad all that holds one.
pub type Fingerprint = [u8; 16];

pub fn fingerprint(token: &[u8]) -> Fingerprint {
    let hash = digest::digest(&digest::SHA256, token);
    std::array::from_fn(|at| hash.as_ref()[at])
}

pub struct Jws<'a> {
    header: Header,
    payload: Vec<u8>,
    pub(crate) message: &'a str,
    pub(crate) signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    #[serde(default)]
    kid: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Payload {
    Legacy(Claims),
    Bound(Box<BoundClaims>),
    /// A JWT that is no ServiceAccount token.
    Other,
    /// A legacy token that the API server would refuse for its claims alone.
    Malformed,
}

#[derive(Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default)]
pub struct Claims {
    #[serde(rename = "iss")]
    pub issuer: String,
    #[serde(rename = "sub")]
    pub subject: String,
    #[serde(rename = "kubernetes.io/serviceaccount/namespace")]
    pub namespace: String,
    #[serde(rename = "kubernetes.io/serviceaccount/secret.name")]
    pub secret: String,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.name")]
    pub account: String,
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.uid")]
    pub account_uid: String,
    /// In a token that we issued, the UID of its Secret.
    pub jti: String,
}

/// The claims of a token from the TokenRequest API. Times are Unix seconds.
#[derive(Debug, Deserialize, PartialEq, Eq)]
pub struct BoundClaims {
    pub iss: String,
    aud: Option<Audiences>,
    pub iat: Option<i64>,
    pub nbf: Option<i64>,
    pub exp: Option<i64>,
    #[serde(rename = "kubernetes.io")]
    pub bindings: Bindings,
}

#[derive(Debug, Deserialize, PartialEq, Eq)]
#[serde(untagged)]
enum Audiences {
    One(String),
    Many(Vec<String>),
}

#[derive(Debug, Deserialize, PartialEq, Eq)]
pub struct Bindings {
    pub namespace: String,
    pub serviceaccount: Bound,
    pub pod: Option<Bound>,
    pub secret: Option<Bound>,
    pub node: Option<Bound>,
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

impl Bindings {
    /// A claim that a later Kubernetes added, and that may tie the token to some object.
    pub fn unknown(&self) -> Option<&str> {
        self.others.keys().map(String::as_str).find(|claim| *claim != "warnafter")
    }
}

#[derive(Debug, Deserialize, PartialEq, Eq)]
pub struct Bound {
    pub name: String,
    #[serde(default)]
    pub uid: String,
}

impl<'a> Jws<'a> {
    /// `None` unless it is three base64url segments, the first of them a JWS header.
    pub fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, payload) = message.split_once('.')?;
        Some(Self {
            header: serde_json::from_slice(&BASE64URL.decode(header).ok()?).ok()?,
            payload: BASE64URL.decode(payload).ok()?,
            message,
            signature: BASE64URL.decode(signature).ok()?,
        })
    }

    pub fn algorithm(&self) -> &str {
        &self.header.alg
    }

    pub fn key_id(&self) -> Option<&str> {
        Some(&*self.header.kid).filter(|id| !id.is_empty())
    }

    pub fn payload(&self) -> Payload {
        match serde_json::from_slice::<Claims>(&self.payload) {
            Err(_) => Payload::Malformed,
            Ok(claims) if claims.issuer != ISSUER => {
                serde_json::from_slice(&self.payload).map_or(Payload::Other, Payload::Bound)
            }
            Ok(claims) if claims.are_complete() => Payload::Legacy(claims),
            Ok(_) => Payload::Malformed,
        }
    }
}

impl Claims {
    fn are_complete(&self) -> bool {
        let Self { subject, namespace, secret, account, account_uid, .. } = self;
        let named =
            subject.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        named == Some((namespace, account))
            && [namespace, secret, account, account_uid]
                .iter()
                .all(|claim| (1..=LONGEST_NAME).contains(&claim.len()))
    }
}

impl BoundClaims {
    pub fn audiences(&self) -> &[String] {
        match &self.aud {
            None => &[],
            Some(Audiences::One(audience)) => std::slice::from_ref(audience),
            Some(Audiences::Many(audiences)) => audiences,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::LegacyClaims;

    fn token(payload: &str) -> String {
        format!("{}.{payload}.AAAA", BASE64URL.encode(r#"{"alg":"RS256"}"#))
    }

    fn read(claims: &str) -> Payload {
        Jws::parse(&token(&BASE64URL.encode(claims))).unwrap().payload()
    }

    #[test]
    fn a_payload_is_told_by_its_issuer_and_its_claims() {
        let bindings =
            r#""kubernetes.io":{"namespace":"n","serviceaccount":{"name":"a","uid":"1"}}"#;
        let bound = read(&format!(r#"{{"iss":"x","aud":"one",{bindings}}}"#));
        assert_matches!(bound, Payload::Bound(claims) if claims.audiences() == ["one"]);
        assert_eq!(read(r#"{"iss":"https://login.example"}"#), Payload::Other);
        assert_eq!(read(r#"{"iss":"kubernetes/serviceaccount"}"#), Payload::Malformed);
        assert_eq!(read("7"), Payload::Malformed);
    }

    #[test]
    fn legacy_claims_read_back_and_a_damaged_token_never_reads_the_same() {
        let claims = LegacyClaims {
            namespace: "n",
            secret: "s",
            secret_uid: "1",
            account: "a",
            account_uid: "2",
        };
        let whole = token(&claims.payload());
        let parts = |token: &str| {
            Jws::parse(token).map(|jws| (jws.payload(), jws.message.to_owned(), jws.signature))
        };
        assert!(
            matches!(parts(&whole), Some((Payload::Legacy(read), ..)) if read.secret == "s" && read.account_uid == "2")
        );

        let mut rng = fastrand::Rng::with_seed(11);
        for _ in 0..5000 {
            let mut damaged = whole.clone();
            damaged.insert(
                rng.usize(..=whole.len()),
                rng.choice(['.', '\n', ' ', '=', 'A', 'é']).unwrap(),
            );
            assert_ne!(parts(&damaged), parts(&whole));
        }
    }
}
