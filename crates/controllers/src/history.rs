//! A token Secret in the cache: its facts, and what was witnessed that its state no longer shows.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
};

use parking_lot::{Mutex, MutexGuard};
use sa_cluster::{Secret, SecretFacts};
use sa_policy::{Reason, Uid, token::Ending};
use sa_runtime::{Epoch, Facts};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Action;

/// Bytes for some 30,000 ordinary Secrets. Beyond them, a fill costs a GET as well.
static BODY_BUDGET: Semaphore = Semaphore::const_new(16 * 1024 * 1024);
const LARGEST_BODY: usize = 16 * 1024;

pub(crate) struct TrackedSecret {
    facts: SecretFacts,
    /// As JSON. Kept only while it awaits its first token of a kind, so that it need not be read again.
    body: Option<Box<(Box<[u8]>, SemaphorePermit<'static>)>>,
    pub history: SharedHistory,
}

impl TrackedSecret {
    pub fn new(source: &Secret, facts: SecretFacts) -> Self {
        let keep = || {
            let json = serde_json::to_vec(source).ok().filter(|json| json.len() <= LARGEST_BODY)?;
            let room = BODY_BUDGET.try_acquire_many(json.len() as u32).ok()?;
            Some(Box::new((json.into(), room)))
        };
        let secret = &facts.secret;
        let is_converting = secret.terms().lifetime.value().is_some() && secret.grant().is_none();
        Self {
            body: if secret.has_token() && !is_converting { None } else { keep() },
            facts,
            history: SharedHistory::default(),
        }
    }

    pub fn has_body(&self) -> bool {
        self.body.is_some()
    }

    pub fn body(&self) -> Option<Secret> {
        serde_json::from_slice(&self.body.as_ref()?.0).ok()
    }
}

impl Facts for TrackedSecret {
    type Source = Secret;

    fn of(source: &Secret) -> Self {
        Self::new(source, SecretFacts::of(source))
    }

    fn inherit(&mut self, previous: &Self) {
        self.history = SharedHistory(previous.history.shared().clone().into());
    }
}

impl Deref for TrackedSecret {
    type Target = SecretFacts;

    fn deref(&self) -> &SecretFacts {
        &self.facts
    }
}

/// One for all versions of a Secret. Most never need one, so it is made on demand.
#[derive(Default)]
pub(crate) struct SharedHistory(OnceLock<Arc<Mutex<History>>>);

impl SharedHistory {
    pub fn get(&self) -> History {
        self.0.get().map_or_default(|history| history.lock().clone())
    }

    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.shared().lock()
    }

    pub fn lock_if_any(&self) -> Option<MutexGuard<'_, History>> {
        self.0.get().map(|history| history.lock())
    }

    fn shared(&self) -> &Arc<Mutex<History>> {
        self.0.get_or_init(Arc::default)
    }
}

#[derive(Clone, Default)]
pub(crate) struct History {
    /// The resourceVersion at which it was seen being tied to an account's UID.
    pub bound_at: Option<u64>,
    pub born_with: Option<Uid>,
    pub account_end: Option<Box<AccountEnd>>,
    /// Why it waits, as last reported.
    pub waiting: Option<Reason>,
    /// What is wrong with its token, as last reported.
    pub finding: Option<Reason>,
    /// The cleaner's last look found no Pod or template that names it.
    pub unreferenced: bool,
    pub renewal: Said,
    pub expiry: Said,
}

/// What a controller that looks at a Secret again and again has said of it, and need not repeat.
#[derive(Clone, Copy, Default)]
pub(crate) struct Said {
    /// The hash of the last Event, or 0.
    notice: u32,
    /// What a dry run would have done.
    pub rehearsed: Option<Action>,
}

pub(crate) type Notice = Option<(Reason, String)>;

impl Said {
    pub fn is_news(&self, notice: &Notice) -> bool {
        self.notice != digest(notice)
    }

    /// Remembers the notice, and returns it if it is news.
    pub fn note(&mut self, notice: Notice) -> Notice {
        let earlier = std::mem::replace(&mut self.notice, digest(&notice));
        notice.filter(|_| self.notice != earlier)
    }
}

fn digest(notice: &Notice) -> u32 {
    notice.as_ref().map_or(0, |notice| sa_runtime::hash(notice) as u32 | 1)
}

#[derive(Clone)]
pub(crate) struct AccountEnd {
    pub uid: Uid,
    /// A resourceVersion at which the account was gone.
    pub version: Option<u64>,
    /// When the watch delivered its deletion. `None` if a list merely lacked it.
    pub witnessed_in: Option<Epoch>,
}

impl History {
    /// Versions of different kinds are comparable when one etcd holds both. Where it does not, the
    /// worst outcome is that a Secret is treated as if it had been created empty.
    pub fn ending(&self, epoch: Epoch) -> Option<Ending> {
        let AccountEnd { uid, version, witnessed_in } = self.account_end.as_deref()?;
        if version.zip(self.bound_at).is_some_and(|(ended, bound)| ended < bound) {
            Some(Ending::BeforeBinding(uid.clone()))
        } else if *witnessed_in == Some(epoch) {
            Some(Ending::Deleted(uid.clone()))
        } else {
            Some(Ending::Unconfirmed(uid.clone()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_secret_without_a_token_keeps_its_body_and_the_rest_stays_small() {
        for token in ["", "x"] {
            let mut secret = Secret::default();
            secret.set("token", token);
            assert_eq!(TrackedSecret::of(&secret).body().is_some(), token.is_empty());
        }
        // With an `Arc`'s counts, one more byte would cost 32 in the allocator.
        assert!(size_of::<sa_runtime::Object<TrackedSecret>>() <= 208);
    }
}
