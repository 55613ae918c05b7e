//! Which key signs: the newest that the API server trusts.
//!
//! A token is never re-signed unasked, so one signed with an untrusted key would stay dead. Only
//! a process that has never been allowed to ask signs with a key on faith.

mod standing;

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use sa_jwt::{LegacyClaims, Token};
use sa_policy::Reason;
use sa_runtime::{Error, client::Client};
use standing::Standing;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    metrics::{KEY_TRUST, PLAIN, SIGNER_UP},
    signing::{KeyHandle, KeySource, Trust},
};

const RECHECK_SETTLED: Duration = Duration::from_secs(15);
const RECHECK_IN_DOUBT: Duration = Duration::from_secs(2);
/// Between reviews, however many signatures fail.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub enum Signer {
    Unchecked,
    Held(Reason),
    Ready(KeyHandle),
}

impl Signer {
    pub fn key_id(&self) -> Option<&str> {
        match self {
            Self::Ready(key) => Some(key.id()),
            _ => None,
        }
    }

    fn same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held(one), Self::Held(other)) => one == other,
            (Self::Ready(one), Self::Ready(other)) => one.id() == other.id(),
            _ => matches!((self, other), (Self::Unchecked, Self::Unchecked)),
        }
    }
}

pub(crate) struct Keyring {
    pub signer: watch::Sender<Signer>,
    signed_since_review: AtomicBool,
    has_had_answer: AtomicBool,
    failed: Notify,
}

impl Keyring {
    pub fn new() -> Self {
        Self {
            signer: watch::Sender::new(Signer::Unchecked),
            signed_since_review: AtomicBool::new(false),
            has_had_answer: AtomicBool::new(false),
            failed: Notify::new(),
        }
    }

    pub async fn issue(&self, key: &KeyHandle, claims: &LegacyClaims<'_>) -> Result<Token, Error> {
        self.signed_since_review.store(true, Ordering::Relaxed);
        key.issue(claims.payload()).await.inspect_err(|_| self.failed.notify_one())
    }

    /// Reviews the source's key for ever, and calls `on_change` when the outcome changes.
    pub async fn run(
        &self,
        client: &Client,
        mut source: KeySource,
        on_change: impl Fn(),
    ) -> Infallible {
        // Newest first. An older key stays only while no newer one can sign.
        let mut keys: Vec<Standing> = Vec::new();
        loop {
            let current = source.current().await;
            SIGNER_UP.with_label_values(PLAIN).set(current.is_ok().into());
            let signer = match &current {
                Ok(newest) => self.review(client, &mut keys, newest).await,
                Err(_) => Signer::Held(Reason::SignerUnavailable),
            };
            if !self.signer.borrow().same_as(&signer) {
                if let Err(error) = &current {
                    tracing::error!(reason = %Reason::SignerUnavailable, err = %error, "token Secrets must wait");
                }
                self.signer.send_replace(signer);
                on_change();
            }
            let settled = current.is_ok() && keys[0].is_settled();
            sleep(SHORTEST_PAUSE).await;
            tokio::select! {
                () = sleep(if settled { RECHECK_SETTLED } else { RECHECK_IN_DOUBT }) => {}
                () = source.changed() => {}
                () = self.failed.notified() => {}
            }
        }
    }

    async fn review(
        &self,
        client: &Client,
        keys: &mut Vec<Standing>,
        newest: &KeyHandle,
    ) -> Signer {
        let known = keys.iter().position(|standing| standing.key.id() == newest.id());
        let standing = known.map_or_else(|| Standing::new(newest.clone()), |at| keys.remove(at));
        // A signer cannot be asked for an earlier key.
        keys.retain(|older| older.can_sign() && matches!(older.key, KeyHandle::File(_)));
        keys.insert(0, standing);

        let in_use = self.signed_since_review.swap(false, Ordering::Relaxed);
        for standing in keys.iter_mut() {
            standing.review(client, in_use, !self.has_had_answer.load(Ordering::Relaxed)).await;
            let answered = matches!(standing.trust, Some(Trust::Trusted | Trust::Untrusted));
            self.has_had_answer.fetch_or(answered, Ordering::Relaxed);
        }
        keys.truncate(if keys[0].can_sign() { 1 } else { 2 });
        for (state, label) in [
            (Trust::Trusted, "trusted"),
            (Trust::Untrusted, "untrusted"),
            (Trust::Unknown, "unknown"),
        ] {
            KEY_TRUST
                .with_label_values(&[label])
                .set((state == keys[0].trust.unwrap_or(Trust::Unknown)).into());
        }
        match keys.iter().find(|standing| standing.can_sign()) {
            Some(standing) => Signer::Ready(standing.key.clone()),
            None if keys[0].trust.is_some() => Signer::Held(Reason::KeyUntrusted),
            None if keys[0].is_unanswered() => Signer::Held(Reason::Unverified),
            None => Signer::Unchecked,
        }
    }
}
