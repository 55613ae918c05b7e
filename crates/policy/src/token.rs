//! The fate of a token Secret: filled, left, kept waiting or deleted.
//!
//! The cache may be behind, so its word is enough to fill a Secret but never to delete one. A
//! deletion needs a witnessed deletion of the bound account, or a live read.

use chrono::TimeDelta;

use crate::{Account, CaDigest, Reason, Time, TokenSecret, Uid};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub ca: Option<CaDigest>,
    /// How long a Secret without a token may wait for its account.
    pub grace_period: TimeDelta,
}

/// What is known about the account that a Secret names.
#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    Cached(Option<&'a Account>),
    Live(Option<&'a Account>),
}

/// How an account that this Secret names was seen to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The watch delivered its deletion.
    Deleted(Uid),
    /// It was already gone when a fill, trusting a lagging cache, bound the Secret to it. That token
    /// has never worked, so the Secret counts as still empty.
    BeforeFill(Uid),
}

/// The data keys to write. Every update also binds the Secret to its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub token: bool,
    pub ca: bool,
    pub namespace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    /// Read the account live, then decide again.
    Verify,
    Update(Update),
    /// Nothing can be done until something changes, or until `deadline`.
    Wait {
        reason: Reason,
        deadline: Option<Time>,
    },
    Delete(Reason),
}

pub fn decide(
    secret: &TokenSecret,
    ending: Option<&Ending>,
    lookup: Lookup<'_>,
    settings: &Settings,
    now: Time,
) -> Verdict {
    if secret.account_name_invalid {
        return wait(Reason::AccountNameInvalid);
    }
    let (Lookup::Cached(account) | Lookup::Live(account)) = lookup;
    if let Some(account) = account.filter(|account| secret.belongs_to(account)) {
        // Binding a token that may be working to the wrong account would later get it deleted.
        let binds_a_token = secret.has_token && secret.bound_to.is_none();
        return match (maintain(secret, account, settings), lookup) {
            (Verdict::Update(_), Lookup::Cached(_)) if binds_a_token => Verdict::Verify,
            (verdict, _) => verdict,
        };
    }
    let bound_to = |uid: &Uid| secret.bound_to.as_ref() == Some(uid);
    match (ending, lookup) {
        (Some(Ending::BeforeFill(uid)), Lookup::Live(_)) if bound_to(uid) => {
            let as_created = TokenSecret { bound_to: None, has_token: false, ..secret.clone() };
            decide(&as_created, None, lookup, settings, now)
        }
        (Some(Ending::Deleted(uid)), _) if bound_to(uid) => delete(secret, Reason::AccountDeleted),
        (_, Lookup::Cached(_)) => Verdict::Verify,
        (_, Lookup::Live(Some(_))) => delete(secret, Reason::AccountReplaced),
        (_, Lookup::Live(None)) if secret.has_token => delete(secret, Reason::AccountMissing),
        (_, Lookup::Live(None)) => await_account(secret, settings.grace_period, now),
    }
}

/// Whether the API server will store a Secret with this much data and annotation text.
pub fn fits(data_bytes: usize, annotation_bytes: usize) -> bool {
    data_bytes <= 1024 * 1024 && annotation_bytes <= 256 * 1024
}

fn maintain(secret: &TokenSecret, account: &Account, settings: &Settings) -> Verdict {
    let update = Update {
        token: !secret.has_token,
        ca: settings.ca.is_some() && secret.ca != settings.ca,
        namespace: !secret.has_namespace,
    };
    if update == Update::default() {
        Verdict::Leave
    } else if secret.immutable {
        wait(Reason::Immutable)
    } else if update.token && account.terminating {
        wait(Reason::AccountTerminating)
    } else {
        Verdict::Update(update)
    }
}

fn await_account(secret: &TokenSecret, grace_period: TimeDelta, now: Time) -> Verdict {
    // A creation time is rounded down to the second; the wait must not be.
    let deadline = secret
        .created
        .and_then(|created| created.checked_add_signed(grace_period + TimeDelta::seconds(1)));
    if grace_period.is_zero() || deadline.is_some_and(|deadline| now >= deadline) {
        delete(secret, Reason::AccountMissing)
    } else {
        Verdict::Wait { reason: Reason::AccountMissing, deadline }
    }
}

fn delete(secret: &TokenSecret, reason: Reason) -> Verdict {
    if secret.terminating { Verdict::Leave } else { Verdict::Delete(reason) }
}

fn wait(reason: Reason) -> Verdict {
    Verdict::Wait { reason, deadline: None }
}

#[cfg(test)]
mod tests;
