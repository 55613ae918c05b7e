//! Removes a deleted token Secret from its account's `secrets`.
//!
//! Only a Secret that was seen as a token Secret, and that a live read finds still gone, is removed.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use sa_cluster::{AccountFacts, api};
use sa_policy::Uid;
use sa_runtime::{Change, Error, Key, MetaOnly, Next, Object};

use crate::{Action, Context, Reconciler, Setup, TrackedSecret, Worker};

/// Keeps the time between reading a Secret and writing the account short.
const BATCH: usize = 100;

/// By a standby, for one account. Its cache cannot tell what a very long list holds.
const MOST_REMEMBERED: usize = 1000;

/// By Secret name.
type Deleted = BTreeMap<String, Deletion>;

#[derive(Clone, PartialEq)]
struct Deletion {
    /// Tells a second deletion under one name from the one being worked on.
    secret: Uid,
    account: Uid,
}

struct Unlisting {
    context: Arc<Context>,
    by_account: Mutex<HashMap<Key, Deleted>>,
}

pub(super) fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    let unlisting = Unlisting { context: context.clone(), by_account: Mutex::default() };
    setup
        .add("serviceaccount_tokens_service", 8, unlisting)
        .observe(&context.caches.secrets, Worker::on_secret)
        .observe(&context.caches.accounts, Worker::on_account);
}

impl Worker<Unlisting> {
    fn on_secret(&self, change: &Change<'_, TrackedSecret>) {
        let Change::Removed { before, seen, .. } = change else { return };
        let (name, secret) = (before.key.name(), &before.facts.secret);
        let Some(account) = self.context.caches.account_of(&before.facts) else { return };
        // The leader asks the API server, in case the cache is behind. A standby remembers only
        // what is still listed, in case the leader has died.
        let known = self.by_account.lock().get(&account.key).map_or(0, Deleted::len);
        let is_worth_keeping = known < MOST_REMEMBERED && account.facts.0.lists(name);
        if secret.belongs_to(&account.facts.0) && (self.queue.is_running() || is_worth_keeping) {
            let deletion = Deletion { secret: before.uid.clone(), account: account.uid.clone() };
            self.by_account
                .lock()
                .entry(account.key.clone())
                .or_default()
                .insert(name.into(), deletion);
            self.consider(account.key.clone(), *seen);
        }
    }

    fn on_account(&self, change: &Change<'_, AccountFacts>) {
        match change {
            _ if self.queue.is_running() => {}
            Change::Stored { after, .. } => {
                self.retain(&after.key, |name, _| after.facts.0.lists(name))
            }
            Change::Removed { before, .. } => self.retain(&before.key, |_, _| false),
            Change::Relisted => {}
        }
    }
}

impl Unlisting {
    fn retain(&self, account: &Key, keep: impl Fn(&str, &Deletion) -> bool) {
        let mut by_account = self.by_account.lock();
        if let Some(deleted) = by_account.get_mut(account) {
            deleted.retain(|name, deletion| keep(name, deletion));
            if deleted.is_empty() {
                by_account.remove(account);
            }
        }
    }

    async fn remove(&self, key: &Key, batch: &Deleted) -> Result<(), Error> {
        let Context { writer, client, .. } = &*self.context;
        let Some(mut stored) = client.get(api::ACCOUNTS, key).await? else { return Ok(()) };
        let account = Object::<AccountFacts>::of(&stored);
        let mut gone = Vec::new();
        for (name, deletion) in batch {
            let listed = account.facts.0.lists(name) && deletion.account == account.uid;
            if listed && client.get::<MetaOnly>(api::SECRETS, &key.sibling(name)).await?.is_none() {
                gone.push(name);
            }
        }
        if gone.is_empty() {
            return Ok(());
        }
        stored.secrets.retain(|secret| !gone.contains(&&secret.name));
        writer.replace(Action::RemoveReferences, api::ACCOUNTS, &account, &stored).await?.or_retry()
    }
}

impl Reconciler for Unlisting {
    fn keys(&self) -> Vec<Key> {
        self.by_account.lock().keys().cloned().collect()
    }

    fn is_due(&self, key: &Key) -> bool {
        self.by_account.lock().contains_key(key)
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.accounts.size(key)
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let Some(batch) = worker.by_account.lock().get(&key).map(first_batch) else {
            return Ok(Next::Done);
        };
        worker.remove(&key, &batch).await?;
        worker.retain(&key, |name, deletion| batch.get(name) != Some(deletion));
        Ok(if worker.is_due(&key) { Next::After(Default::default()) } else { Next::Done })
    }
}

fn first_batch(deleted: &Deleted) -> Deleted {
    deleted.iter().take(BATCH).map(|(name, deletion)| (name.clone(), deletion.clone())).collect()
}
