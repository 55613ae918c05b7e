//! Which key signs: the newest that the API server trusts.
//!
//! A token is never re-signed unasked, so one signed with an untrusted key would stay dead. Only
//! a process that has never been allowed to ask signs with a key on faith.

mod trust;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use sa_cluster::{KeyHandle, KeySource, Trust};
use sa_jwt::{LegacyClaims, Token};
use sa_policy::Reason;
use sa_runtime::{Client, Error};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use trust::TrustRecord;

use crate::metrics::{KEY_TRUST, PLAIN, SIGNER_UP};

const RECHECK_SETTLED: Duration = Duration::from_secs(15);
const RECHECK_IN_DOUBT: Duration = Duration::from_secs(2);
/// Between reviews, however many signatures fail.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub enum SigningState {
    Unchecked,
    Held(Reason),
    Ready(KeyHandle),
}

impl SigningState {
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
    pub state: watch::Sender<SigningState>,
    /// `None` in a dry run.
    source: Option<KeySource>,
    signed_since_review: AtomicBool,
    has_had_answer: AtomicBool,
    has_been_ready: AtomicBool,
    failed: Notify,
}

impl Keyring {
    pub fn new(source: Option<KeySource>) -> Self {
        Self {
            source,
            state: watch::Sender::new(SigningState::Unchecked),
            signed_since_review: AtomicBool::new(false),
            has_had_answer: AtomicBool::new(false),
            has_been_ready: AtomicBool::new(false),
            failed: Notify::new(),
        }
    }

    /// Fails until a key can sign, so that a rollout with a wrong one stops at its first Pod.
    pub fn readiness(&self) -> Result<(), String> {
        match *self.state.borrow() {
            _ if self.source.is_none() || self.has_been_ready.load(Ordering::Relaxed) => Ok(()),
            SigningState::Held(reason) => {
                Err(format!("{reason}; the log has the cause and the fix"))
            }
            _ => Err("the API server has not said yet whether it trusts the key".into()),
        }
    }

    pub async fn issue(&self, key: &KeyHandle, claims: &LegacyClaims<'_>) -> Result<Token, Error> {
        self.signed_since_review.store(true, Ordering::Relaxed);
        key.issue(claims.payload()).await.inspect_err(|_| self.failed.notify_one())
    }

    /// Reviews the source's key for ever, and calls `on_change` when the outcome changes.
    pub async fn run(&self, client: &Client, on_change: impl Fn()) -> ! {
        let Some(mut source) = self.source.clone() else { std::future::pending().await };
        // Newest first. An older key stays only while no newer one can sign.
        let mut keys: Vec<TrustRecord> = Vec::new();
        loop {
            let current = source.current().await;
            SIGNER_UP.with_label_values(PLAIN).set(current.is_ok().into());
            let state = match &current {
                Ok(newest) => self.review(client, &mut keys, newest).await,
                Err(_) => SigningState::Held(Reason::SignerUnavailable),
            };
            if !self.state.borrow().same_as(&state) {
                if let Err(error) = &current {
                    tracing::error!(reason = %Reason::SignerUnavailable, err = %error, "token Secrets must wait");
                }
                self.has_been_ready.fetch_or(state.key_id().is_some(), Ordering::Relaxed);
                self.state.send_replace(state);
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
        keys: &mut Vec<TrustRecord>,
        newest: &KeyHandle,
    ) -> SigningState {
        let known = keys.iter().position(|record| record.key.id() == newest.id());
        let record = known.map_or_else(|| TrustRecord::new(newest.clone()), |at| keys.remove(at));
        // A signer cannot be asked for an earlier key.
        keys.retain(|older| older.can_sign() && matches!(older.key, KeyHandle::File(_)));
        keys.insert(0, record);

        let in_use = self.signed_since_review.swap(false, Ordering::Relaxed);
        for record in keys.iter_mut() {
            record.review(client, in_use, !self.has_had_answer.load(Ordering::Relaxed)).await;
            let answered = matches!(record.trust, Some(Trust::Trusted | Trust::Untrusted));
            self.has_had_answer.fetch_or(answered, Ordering::Relaxed);
        }
        keys.truncate(if keys[0].can_sign() { 1 } else { 2 });
        for (state, label) in [
            (Trust::Trusted, "trusted"),
            (Trust::Untrusted, "untrusted"),
            (Trust::Unknown, "unknown"),
        ] {
            let is_so = state == keys[0].trust.unwrap_or(Trust::Unknown);
            KEY_TRUST.with_label_values(&[label]).set(is_so.into());
        }
        match keys.iter().find(|record| record.can_sign()) {
            Some(record) => SigningState::Ready(record.key.clone()),
            None if keys[0].trust.is_some() => SigningState::Held(Reason::KeyUntrusted),
            None if keys[0].is_unanswered() => SigningState::Held(Reason::Unverified),
            None => SigningState::Unchecked,
        }
    }
}
