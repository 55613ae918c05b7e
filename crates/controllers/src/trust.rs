//! Asking the API server whether it accepts tokens signed with a key.
//!
//! A key in its JWKS is trusted. One that is missing may be hidden from discovery, or the JWKS may
//! be out of reach, so the server is then shown a token signed with it.

use sa_jwt::{KeySet, LegacyClaims, SigningKey};
use sa_runtime::{
    Error,
    client::{Client, Method, Request},
};
use serde_json::{Value, json};

use crate::api;

/// The server checks the audience after the signature and before it looks at any Secret, so a
/// review for this one stamps no last-used label and authenticates nobody.
const UNUSED_AUDIENCE: &str = "sa-controller-manager.invalid/key-probe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Untrusted,
    Unknown,
}

/// `None` if the server publishes no keys, or not to us.
pub async fn published_keys(client: &Client) -> Result<Option<KeySet>, Error> {
    let reply =
        client.call(Request::get(api::JWKS_PATH).accepting("application/jwk-set+json")).await;
    Ok(answered(reply)?.and_then(|json| serde_json::from_str(&json).ok()))
}

pub async fn probe(client: &Client, key: &SigningKey) -> Result<Trust, Error> {
    // No namespace can have this name, so the token stands for nobody wherever it may end up.
    let nobody = "_probe";
    let claims = LegacyClaims {
        namespace: nobody,
        secret: nobody,
        secret_uid: nobody,
        account: nobody,
        account_uid: nobody,
    };
    let token = key.issue(&claims.payload()).map_err(|error| Error::Other(error.to_string()))?;
    let review = json!({ "spec": { "token": token.expose(), "audiences": [UNUSED_AUDIENCE] } });
    let reply =
        client.call(Request::new(Method::POST, api::TOKEN_REVIEWS.path(""), &review)?).await;
    let review: Value = serde_json::from_str(&answered(reply)?.unwrap_or_else(|| "null".into()))?;
    let says =
        |phrase| review["status"]["error"].as_str().is_some_and(|error| error.contains(phrase));
    Ok(if says("token audiences") {
        Trust::Trusted
    } else if says("invalid signature, no keys found") || says("error in cryptographic primitive") {
        Trust::Untrusted
    } else {
        Trust::Unknown
    })
}

/// A lasting refusal is an answer, if an empty one.
fn answered(reply: Result<String, Error>) -> Result<Option<String>, Error> {
    match reply {
        Err(error) if error.is_passing() => Err(error),
        reply => Ok(reply.ok()),
    }
}
