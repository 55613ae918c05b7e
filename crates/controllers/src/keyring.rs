//! Which key signs: the newest that the API server is not known to reject.
//!
//! A token is never re-signed, so one signed with an untrusted key would stay dead for good.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sa_jwt::{LegacyClaims, SigningKey, Token};
use sa_runtime::{Error, client::Client};
use tokio::{sync::watch, time::timeout};

use crate::{
    metrics::KEY_TRUST,
    trust::{self, Trust},
};

const RECHECK_SETTLED: Duration = Duration::from_secs(15);
const RECHECK_IN_DOUBT: Duration = Duration::from_secs(2);
/// One reply may come from a single API server that is out of step, or briefly unwell.
const REPLIES_TO_CONVINCE: u8 = 3;

#[derive(Clone)]
pub(crate) enum Signer {
    Unchecked,
    Untrusted,
    Ready(Arc<SigningKey>),
}

pub(crate) struct Keyring {
    signer: Mutex<Signer>,
    signed_since_review: AtomicBool,
}

struct Standing {
    key: Arc<SigningKey>,
    trust: Option<Trust>,
    was_published: bool,
    rejections: u8,
    failures: u8,
}

impl Keyring {
    pub fn new() -> Self {
        Self { signer: Mutex::new(Signer::Unchecked), signed_since_review: AtomicBool::new(false) }
    }

    pub fn signer(&self) -> Signer {
        self.signer.lock().clone()
    }

    pub async fn issue(
        &self,
        key: Arc<SigningKey>,
        claims: &LegacyClaims<'_>,
    ) -> Result<Token, Error> {
        self.signed_since_review.store(true, Ordering::Relaxed);
        let (payload, slow) = (claims.payload(), key.is_slow());
        let sign = move || key.issue(&payload).map_err(|error| Error::Other(error.to_string()));
        if slow {
            tokio::task::spawn_blocking(sign)
                .await
                .map_err(|error| Error::Other(error.to_string()))?
        } else {
            sign()
        }
    }

    /// Reviews the loaded key for ever, and calls `on_change` when fills may start.
    pub async fn run(
        &self,
        client: &Client,
        mut loaded: watch::Receiver<Arc<SigningKey>>,
        on_change: impl Fn(),
    ) -> Infallible {
        // Newest first. An older key stays only while no newer one can sign.
        let mut keys: Vec<Standing> = Vec::new();
        loop {
            let newest = loaded.borrow_and_update().clone();
            let known = keys.iter().position(|standing| standing.key.id() == newest.id());
            let standing = known.map_or_else(|| Standing::new(newest), |at| keys.remove(at));
            keys.retain(Standing::can_sign);
            keys.insert(0, standing);

            let in_use = self.signed_since_review.swap(false, Ordering::Relaxed);
            for standing in &mut keys {
                standing.review(client, in_use).await;
            }
            keys.truncate(if keys[0].can_sign() { 1 } else { 2 });
            export(keys[0].trust);

            let signer = match keys.iter().find(|standing| standing.can_sign()) {
                Some(standing) => Signer::Ready(standing.key.clone()),
                None if keys[0].trust.is_some() => Signer::Untrusted,
                None => Signer::Unchecked,
            };
            let before = std::mem::replace(&mut *self.signer.lock(), signer.clone());
            if std::mem::discriminant(&before) != std::mem::discriminant(&signer) {
                on_change();
            }
            let pause = if keys[0].is_settled() { RECHECK_SETTLED } else { RECHECK_IN_DOUBT };
            if let Ok(Err(_no_more_keys)) = timeout(pause, loaded.changed()).await {
                tokio::time::sleep(pause).await;
            }
        }
    }
}

impl Standing {
    fn new(key: Arc<SigningKey>) -> Self {
        Self { key, trust: None, was_published: false, rejections: 0, failures: 0 }
    }

    fn can_sign(&self) -> bool {
        matches!(self.trust, Some(Trust::Trusted | Trust::Unknown))
    }

    fn is_settled(&self) -> bool {
        self.can_sign() && self.rejections == 0
    }

    async fn review(&mut self, client: &Client, in_use: bool) {
        let before = self.trust;
        match self.ask(client, in_use).await {
            Ok(answer) => answer.into_iter().for_each(|answer| self.weigh(answer)),
            // With the server out of reach nothing could be filled anyway.
            Err(error) if error.code().is_none() => {}
            Err(_) => {
                self.failures = self.failures.saturating_add(1);
                self.trust =
                    before.or((self.failures >= REPLIES_TO_CONVINCE).then_some(Trust::Unknown));
            }
        }
        let key_id = self.key.id();
        match self.trust.filter(|_| self.trust != before) {
            Some(Trust::Trusted) => tracing::info!(key_id, "the API server trusts the signing key"),
            Some(Trust::Unknown) => {
                tracing::warn!(
                    key_id,
                    "cannot tell whether the API server trusts the signing key; signing with it"
                );
            }
            Some(Trust::Untrusted) => tracing::error!(
                key_id,
                reason = %sa_policy::Reason::KeyUntrusted,
                "the API server does not trust the signing key, so it will sign nothing; \
                 add its public half to kube-apiserver's --service-account-key-file"
            ),
            None => {}
        }
    }

    /// `None` if there is no cause to probe again, which keeps a settled cluster free of POSTs.
    async fn ask(&mut self, client: &Client, in_use: bool) -> Result<Option<Trust>, Error> {
        let published = trust::published_keys(client).await;
        if published
            .as_ref()
            .is_ok_and(|keys| keys.as_ref().is_some_and(|keys| keys.lists(self.key.id())))
        {
            self.was_published = true;
            return Ok(Some(Trust::Trusted));
        }
        if self.is_settled() && !self.was_published && !in_use {
            return Ok(None);
        }
        let answer = trust::probe(client, &self.key).await?;
        self.was_published = false;
        Ok(Some(answer))
    }

    fn weigh(&mut self, answer: Trust) {
        self.rejections =
            if answer == Trust::Untrusted { self.rejections.saturating_add(1) } else { 0 };
        self.trust = match (self.trust, answer) {
            (Some(known), Trust::Unknown) => Some(known),
            (Some(Trust::Trusted), Trust::Untrusted) if self.rejections < REPLIES_TO_CONVINCE => {
                self.trust
            }
            _ => Some(answer),
        };
    }
}

fn export(trust: Option<Trust>) {
    let trust = trust.unwrap_or(Trust::Unknown);
    for (state, label) in
        [(Trust::Trusted, "trusted"), (Trust::Untrusted, "untrusted"), (Trust::Unknown, "unknown")]
    {
        KEY_TRUST.with_label_values(&[label]).set((state == trust).into());
    }
}
