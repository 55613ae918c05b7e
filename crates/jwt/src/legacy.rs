//! The non-expiring token that a token Secret holds.

use std::fmt;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use serde_json::json;

use crate::{KeyError, PublicKey, SigningKey};

pub(crate) const ISSUER: &str = "kubernetes/serviceaccount";

/// A credential. It prints as a placeholder, so it cannot reach a log by accident.
pub struct Token(String);

impl Token {
    pub fn from_segments(header: &str, payload: &str, signature: &str) -> Self {
        Self([header, payload, signature].join("."))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(redacted)")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LegacyClaims<'a> {
    pub namespace: &'a str,
    pub secret: &'a str,
    /// Becomes `jti`. RSA signatures are deterministic, so without it a Secret recreated under the
    /// same name would bring a revoked token back to life.
    pub secret_uid: &'a str,
    pub account: &'a str,
    pub account_uid: &'a str,
}

impl LegacyClaims<'_> {
    /// The token's second segment.
    pub fn payload(&self) -> String {
        let claims = json!({
            "iss": ISSUER,
            "jti": self.secret_uid,
            "kubernetes.io/serviceaccount/namespace": self.namespace,
            "kubernetes.io/serviceaccount/secret.name": self.secret,
            "kubernetes.io/serviceaccount/service-account.name": self.account,
            "kubernetes.io/serviceaccount/service-account.uid": self.account_uid,
            "sub": format!("system:serviceaccount:{}:{}", self.namespace, self.account),
        });
        BASE64URL.encode(claims.to_string())
    }
}

impl SigningKey {
    pub fn issue(&self, payload: &str) -> Result<Token, KeyError> {
        let header =
            BASE64URL.encode(json!({ "alg": self.algorithm(), "kid": self.id() }).to_string());
        Ok(Token::from_segments(&header, payload, &self.sign(&header, payload)?))
    }
}

impl PublicKey {
    /// The header that kube-apiserver demands of an external signer. Legacy tokens have no `typ`.
    pub fn typed_header(&self) -> String {
        BASE64URL.encode(
            json!({ "alg": self.algorithm(), "kid": **self.id(), "typ": "JWT" }).to_string(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_has_the_layout_that_kubernetes_writes_plus_jti() {
        let pem =
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem();
        let key = SigningKey::parse(pem.as_bytes()).unwrap();
        let claims = LegacyClaims {
            namespace: "n",
            secret: "s",
            secret_uid: "1",
            account: "a",
            account_uid: "2",
        };
        let token = key.issue(&claims.payload()).unwrap();
        let segments: Vec<_> =
            token.expose().split('.').map(|s| BASE64URL.decode(s).unwrap()).collect();

        assert_eq!(segments[0], format!(r#"{{"alg":"ES256","kid":"{}"}}"#, key.id()).as_bytes());
        let expected = r#"{"iss":"kubernetes/serviceaccount","jti":"1","@namespace":"n","@secret.name":"s","@service-account.name":"a","@service-account.uid":"2","sub":"system:serviceaccount:n:a"}"#;
        assert_eq!(segments[1], expected.replace('@', "kubernetes.io/serviceaccount/").as_bytes());
        assert_eq!(segments[2].len(), 64);
        assert_eq!(format!("{token:?}"), "Token(redacted)");
    }
}
