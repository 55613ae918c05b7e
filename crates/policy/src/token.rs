//! The fate of a token Secret: filled, left, kept waiting or deleted.
//!
//! The cache may be behind, so its word is enough to fill a Secret but never to delete one. A
//! deletion needs a witnessed deletion of the bound account, or a live read.

use chrono::TimeDelta;

use crate::{Account, CaDigest, Reason, Time, Token, TokenSecret, Uid, health::Signature};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub ca: Option<CaDigest>,
    /// How long a Secret that is empty, or restored from a backup, may wait for its account.
    pub grace_period: TimeDelta,
}

/// What is known about the account that a Secret names.
#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    Cached(Option<&'a Account>),
    Live(Option<&'a Account>),
}

/// What is known about a Secret beyond its current state.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub ending: Option<Ending>,
    /// The account UID that it was seen being created with, if no account has had that UID since.
    pub born_with: Option<Uid>,
    pub signature: Signature,
    pub signed_by_current_key: bool,
}

/// How an account that this Secret names was seen to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The watch delivered its deletion, and nothing has broken since.
    Deleted(Uid),
    /// A list lacked it, or its deletion was seen before a break. etcd may have been restored since.
    Unconfirmed(Uid),
    /// It was already gone when the Secret was bound to it, by a restore or by a fill that trusted a
    /// lagging cache.
    BeforeBinding(Uid),
}

/// The data keys to write. Every update also binds the Secret to its account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub token: bool,
    pub ca: bool,
    pub namespace: bool,
    /// Removes the note about a restore.
    pub forget_restore: bool,
    /// Set when the update is no routine one, and its owner should hear of it.
    pub occasion: Option<Reason>,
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
    evidence: &Evidence,
    lookup: Lookup<'_>,
    settings: &Settings,
    now: Time,
) -> Verdict {
    if secret.account_name_invalid {
        return wait(Reason::AccountNameInvalid);
    }
    let (Lookup::Cached(account) | Lookup::Live(account)) = lookup;
    let cached = matches!(lookup, Lookup::Cached(_));
    if let Some(account) = account.filter(|account| secret.belongs_to(account)) {
        return match maintain(secret, account, occasion(secret, evidence, account), settings) {
            // Replacing a token, or binding one, on the cache's word could lose one that works.
            Verdict::Update(update)
                if cached && secret.has_token() && (update.token || secret.bound_to.is_none()) =>
            {
                Verdict::Verify
            }
            verdict => verdict,
        };
    }
    if matches!(&evidence.ending, Some(Ending::Deleted(uid)) if secret.bound_to.as_ref() == Some(uid))
    {
        return delete(secret, Reason::AccountDeleted);
    }
    let restored = restored_from(secret, evidence, account).is_some();
    match account {
        _ if cached => Verdict::Verify,
        Some(account) if restored => maintain(secret, account, Some(Reason::Restored), settings),
        Some(_) => delete(secret, Reason::AccountReplaced),
        None if restored || !secret.has_token() => {
            await_account(secret, settings.grace_period, now)
        }
        None => delete(secret, Reason::AccountMissing),
    }
}

/// The earlier account that a restored Secret is tied to. `live` is the account that has the name
/// now. While such a Secret waits, this is noted on it, so that the next process knows it too.
pub fn restored_from<'a>(
    secret: &'a TokenSecret,
    evidence: &Evidence,
    live: Option<&Account>,
) -> Option<&'a Uid> {
    let uid = secret.tied_to().filter(|uid| live.is_none_or(|account| account.uid != **uid))?;
    let is_plausible = match &secret.token {
        Token::Empty | Token::Renewed(_) => true,
        Token::Own { .. } => secret.bound_to.is_some() || evidence.signature.rejection().is_none(),
        _ => false,
    };
    // Its arrival may have fallen between two processes. Waiting costs nothing: its token is dead.
    let unwitnessed = live.is_none() && evidence.ending.is_none() && secret.may_be_restored;
    (is_plausible && (unwitnessed || arrived_stale(secret, evidence, live, uid))).then_some(uid)
}

/// Whether the API server will store a Secret with this much data and annotation text.
pub fn fits(data_bytes: usize, annotation_bytes: usize) -> bool {
    data_bytes <= 1024 * 1024 && annotation_bytes <= 256 * 1024
}

/// Whether the account with `uid` provably ended before the Secret was tied to it. A Secret that
/// outlived its account is the opposite case, and must go.
fn arrived_stale(
    secret: &TokenSecret,
    evidence: &Evidence,
    live: Option<&Account>,
    uid: &Uid,
) -> bool {
    let born = live.and_then(|account| account.created).zip(secret.created);
    born.is_some_and(|(account, secret)| account < secret)
        || evidence.born_with.as_ref() == Some(uid)
        || secret.restored_from.as_deref() == Some(uid)
        || evidence.ending == Some(Ending::BeforeBinding(uid.clone()))
}

/// Why a Secret that belongs to `account` may need another token than it has.
fn occasion(secret: &TokenSecret, evidence: &Evidence, account: &Account) -> Option<Reason> {
    let predecessor = secret.issued_to().filter(|uid| **uid != account.uid);
    let genuine = evidence.signature == Signature::Valid;
    if secret.is_left_to_renewal() {
        None
    } else if secret.reissue_requested {
        // A token that works under the current key is not replaced, so it is first checked.
        let current = evidence.signed_by_current_key && secret.issued_to() == Some(&account.uid);
        if current && evidence.signature.rejection().is_none() {
            genuine.then_some(Reason::ReissueRefused)
        } else {
            Some(Reason::Reissued)
        }
    } else {
        predecessor
            .filter(|uid| genuine && arrived_stale(secret, evidence, Some(account), uid))
            .map(|_| Reason::Restored)
    }
}

fn maintain(
    secret: &TokenSecret,
    account: &Account,
    occasion: Option<Reason>,
    settings: &Settings,
) -> Verdict {
    // The renewal controller fills it, in one write.
    if secret.renews() && !secret.has_token() && occasion.is_none() {
        return Verdict::Leave;
    }
    let update = Update {
        token: match occasion {
            _ if secret.is_left_to_renewal() => false,
            Some(Reason::Reissued) => true,
            Some(Reason::Restored) => secret.issued_to() != Some(&account.uid),
            _ => !secret.has_token() || secret.grant().is_some(),
        },
        ca: settings.ca.is_some() && secret.ca != settings.ca,
        namespace: !secret.has_namespace,
        forget_restore: secret
            .restored_from
            .as_deref()
            .is_some_and(|uid| *uid == account.uid || occasion.is_some() || !secret.has_token()),
        occasion,
    };
    if update == Update::default() {
        Verdict::Leave
    } else if secret.immutable && (update.token || update.ca || update.namespace) {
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
