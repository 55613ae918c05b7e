//! Whether the API server accepts a token's signature. The controllers and every command ask here.
//!
//! A key in the server's JWKS is trusted, and its tokens are verified offline. A key that is not may
//! only be hidden from discovery, or the JWKS may be out of reach, so the server is then asked.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::Api;
use parking_lot::Mutex;
use sa_jwt::{Fingerprint, Jws, KeyId, KeySet, PublicKey};
use sa_policy::health::Signature;
use sa_runtime::{Client, Error};

use crate::api;

/// The server checks the audience after the signature and before it looks at any Secret, so a
/// review for this one stamps no last-used label and authenticates nobody.
const UNUSED_AUDIENCE: &str = "sa-controller-manager.invalid/key-probe";
/// The server allows key ids of 1,024 bytes; tenants can write longer ones.
const LONGEST_KEY_ID: usize = 1024;

/// After a refusal to review. It doubles, since observe mode is refused for good.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What is kept of a token in place of its bytes.
#[derive(Clone, Debug)]
pub struct Signed {
    pub fingerprint: Fingerprint,
    pub key_id: Option<KeyId>,
    /// Whether a published key verified it, if that was tried.
    verified: Option<bool>,
}

#[derive(Default)]
pub struct Verifier(Mutex<State>);

#[derive(Default)]
struct State {
    published: KeySet,
    keys: HashMap<KeyId, Signature>,
    tokens: HashMap<Fingerprint, Signature>,
    /// When a review was last refused, and for how long not to ask again.
    refused: Option<(Instant, Duration)>,
    keys_refused: bool,
}

impl Verifier {
    pub fn with_keys(published: KeySet) -> Self {
        Self(Mutex::new(State { published, ..State::default() }))
    }

    /// Reads the JWKS, and tells whether its keys have changed.
    pub async fn refresh(&self, client: &Client) -> Result<bool, Error> {
        let published = published_keys(client).await?;
        let mut state = self.0.lock();
        state.keys_refused = published.is_none();
        let Some(published) = published else { return Ok(false) };
        let changed =
            !published.0.iter().map(PublicKey::id).eq(state.published.0.iter().map(PublicKey::id));
        if changed {
            *state = State { published, ..State::default() };
        }
        Ok(changed)
    }

    pub fn forget_answers(&self) {
        let mut state = self.0.lock();
        *state = State { published: std::mem::take(&mut state.published), ..State::default() };
    }

    /// Shrinks a token. Its signature is checked now or never, and only if `verify` is set.
    pub fn note(&self, token: &[u8], jws: Option<&Jws<'_>>, verify: bool) -> Signed {
        let (published, named) = (&self.0.lock().published, jws.and_then(Jws::key_id));
        let signer = jws.filter(|_| verify || named.is_none()).map(|jws| published.signer_of(jws));
        let key = signer.flatten().or_else(|| published.get(named?));
        let claimed = || named.map(|id| id[..id.floor_char_boundary(LONGEST_KEY_ID)].into());
        Signed {
            fingerprint: sa_jwt::fingerprint(token),
            key_id: key.map(|key| key.id().clone()).or_else(claimed),
            verified: key.and(signer).map(|signer| signer.is_some()),
        }
    }

    pub fn signature(&self, token: &Signed) -> Signature {
        let state = self.0.lock();
        let key = state.key(token);
        match (state.tokens.get(&token.fingerprint), token.verified) {
            (Some(answer), _) => *answer,
            (None, Some(false)) => Signature::Invalid,
            (None, Some(true)) if key == Signature::KeyTrusted => Signature::Valid,
            _ => key,
        }
    }

    /// The token's key id, if the server trusts that key. Any other id is a stranger's text.
    pub fn trusted_key_id<'a>(&self, token: &'a Signed) -> Option<&'a str> {
        token.key_id.as_deref().filter(|_| self.0.lock().key(token) == Signature::KeyTrusted)
    }

    /// Whether the last attempt to read the JWKS was refused.
    pub fn keys_refused(&self) -> bool {
        self.0.lock().keys_refused
    }

    pub fn has_answer(&self, token: &Signed) -> bool {
        self.0.lock().tokens.contains_key(&token.fingerprint)
    }

    /// How long to wait before asking again, if the last question was refused.
    pub fn refusal_pause(&self) -> Option<Duration> {
        let (at, pause) = self.0.lock().refused?;
        pause.checked_sub(at.elapsed())
    }

    /// Shows the server the token in a way that does not count as using it.
    pub async fn ask(&self, client: &Client, token: &str, signed: &Signed) -> Result<(), Error> {
        let answer = probe(client, token).await?;
        let mut state = self.0.lock();
        let Some(answer) = answer else {
            if state.refused.is_none() {
                tracing::warn!(
                    "may not create a TokenReview, so some tokens go unverified; retrying"
                );
            }
            let pause = match state.refused {
                Some((at, pause)) if at.elapsed() < pause => pause,
                Some((_, pause)) => (pause * 2).min(LONGEST_PAUSE),
                None => FIRST_PAUSE,
            };
            state.refused = Some((Instant::now(), pause));
            return Ok(());
        };
        state.refused = None;
        state.tokens.insert(signed.fingerprint, answer);
        // One bad signature does not condemn the key that it names.
        let about_key = match answer {
            Signature::Valid => Some(Signature::KeyTrusted),
            Signature::KeyUntrusted => Some(answer),
            _ => None,
        };
        state.keys.extend(signed.key_id.clone().zip(about_key));
        Ok(())
    }
}

impl State {
    fn key(&self, token: &Signed) -> Signature {
        match &token.key_id {
            Some(id) if self.published.get(id).is_some() => Signature::KeyTrusted,
            Some(id) => self.keys.get(id).copied().unwrap_or_default(),
            None => Signature::Unknown,
        }
    }
}

/// Empty if the server publishes no keys, and `None` if we may not read them.
pub async fn published_keys(client: &Client) -> Result<Option<KeySet>, Error> {
    match client.get_text(api::JWKS_PATH).await {
        Err(error) if error.code() == Some(404) => Ok(Some(KeySet::default())),
        reply => Ok(allowed(reply)?.map(|json| KeySet::parse(json.as_bytes()).unwrap_or_default())),
    }
}

/// `None` if we may not ask.
pub async fn probe(client: &Client, token: &str) -> Result<Option<Signature>, Error> {
    Ok(review(client, token, &[UNUSED_AUDIENCE]).await?.map(|review| match &*review.error {
        _ if review.is_for_another_audience() => Signature::Valid,
        error if error.contains("invalid signature, no keys found") => Signature::KeyUntrusted,
        // Kubernetes 1.29 says this of an unknown key as well.
        error if error.contains("error in cryptographic primitive") => Signature::Invalid,
        "invalid bearer token" => Signature::IssuerUnknown,
        _ => Signature::Unknown,
    }))
}

pub struct Review {
    pub user: Option<String>,
    pub error: String,
}

impl Review {
    pub fn is_for_another_audience(&self) -> bool {
        self.error.contains("token audiences")
    }
}

/// A TokenReview, or `None` if we may not make one. With no audience, a legacy token that passes
/// is stamped as used.
pub async fn review(
    client: &Client,
    token: &str,
    audiences: &[&str],
) -> Result<Option<Review>, Error> {
    let audiences = Some(audiences.iter().map(|audience| (*audience).into()).collect());
    let spec = TokenReviewSpec { token: Some(token.into()), audiences };
    let review = TokenReview { spec, ..TokenReview::default() };
    let reply = Api::all(client.kube()).create(&Default::default(), &review).await;
    Ok(allowed(reply.map_err(Error::from))?.map(|review| {
        let status = review.status.unwrap_or_default();
        let user = status.user.filter(|_| status.authenticated == Some(true));
        let error = status.error.unwrap_or_default();
        Review { user: user.and_then(|user| user.username), error }
    }))
}

/// `None` if we lack the permission. No other failure is an answer of any kind.
fn allowed<T>(reply: Result<T, Error>) -> Result<Option<T>, Error> {
    match reply {
        Err(error) if error.code() == Some(403) => Ok(None),
        reply => reply.map(Some),
    }
}
