//! The caches that the reconcilers share, and lookups across them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sa_cluster::{
    AccountFacts, NamespaceFacts, RootCaFacts, Secret, SecretFacts, TrackingFacts, Verifier, api,
};
use sa_policy::Uid;
use sa_runtime::{AnyCache, Cache, Change, Facts, Key, Object, Throttle};

use crate::TrackedSecret;

/// Checking signatures only feeds reports, so it may not slow a start or a backlog. A token beyond
/// this budget is judged by the key that it names.
const VERIFIED_AT_ONCE: u32 = 1000;
const VERIFIED_PER_SECOND: u32 = 100;

/// Each is filled only if a controller subscribes to it.
pub(crate) struct Caches {
    pub namespaces: Arc<Cache<NamespaceFacts>>,
    pub accounts: Arc<Cache<AccountFacts>>,
    pub secrets: Arc<Cache<TrackedSecret>>,
    pub root_cas: Arc<Cache<RootCaFacts>>,
    pub tracking: Arc<Cache<TrackingFacts>>,
    pub verifier: Arc<Verifier>,
    /// Pairs of account and Secret.
    by_account: Arc<Mutex<BTreeSet<(Key, Key)>>>,
}

impl Caches {
    pub fn new() -> Self {
        let verifier = Arc::<Verifier>::default();
        let accounts = Cache::new("serviceaccounts", api::ACCOUNTS.all(), AccountFacts::in_brief);
        let (keys, known) = (verifier.clone(), accounts.clone());
        let budget = Throttle::new(Duration::from_secs(1) / VERIFIED_PER_SECOND, VERIFIED_AT_ONCE);
        let read_secret = move |stored: &Secret| {
            let mut facts = SecretFacts::with(stored, &keys, budget.allows());
            // One copy of the account's key serves both caches.
            if let Some(account) = facts.account.as_ref().and_then(|key| known.get(key)) {
                facts.account = Some(account.key.clone());
            }
            TrackedSecret::new(stored, facts)
        };
        let tracking = api::CONFIG_MAPS.only(&api::tracking_key());
        Self {
            verifier,
            by_account: Arc::default(),
            namespaces: Cache::new("namespaces", api::NAMESPACES.all(), Facts::of),
            accounts,
            secrets: Cache::new("token-secrets", api::token_secrets(), read_secret),
            root_cas: Cache::new("root-ca-configmaps", api::root_cas(), Facts::of),
            tracking: Cache::new("tracking-configmap", tracking, Facts::of),
        }
    }

    pub fn in_use(&self) -> Vec<Arc<dyn AnyCache>> {
        let Self { namespaces, accounts, secrets, root_cas, tracking, .. } = self;
        let all: [Arc<dyn AnyCache>; _] = [
            namespaces.clone(),
            accounts.clone(),
            secrets.clone(),
            root_cas.clone(),
            tracking.clone(),
        ];
        all.into_iter().filter(|cache| cache.has_subscribers()).collect()
    }

    /// Keeps `secrets_naming` current, if Secrets are cached at all.
    pub fn index_secrets(&self) {
        if !self.secrets.has_subscribers() {
            return;
        }
        let by_account = self.by_account.clone();
        let entry = |it: &Object<TrackedSecret>| Some((it.facts.account.clone()?, it.key.clone()));
        self.secrets.subscribe(move |change| {
            let (before, after) = match *change {
                Change::Stored { before, after, .. } => (before.and_then(entry), entry(after)),
                Change::Removed { before, .. } => (entry(before), None),
                Change::Relisted => return,
            };
            if before != after {
                let mut by_account = by_account.lock();
                before.map(|entry| by_account.remove(&entry));
                by_account.extend(after);
            }
        });
    }

    pub fn secrets_naming(&self, account: &Key) -> Vec<Key> {
        let by_account = self.by_account.lock();
        let from = by_account.range((account.clone(), Key::new("", ""))..);
        from.take_while(|(named, _)| named == account).map(|(_, secret)| secret.clone()).collect()
    }

    pub fn namespace_of(&self, key: &Key) -> Option<sa_policy::namespace::Namespace> {
        self.namespaces.get(&Key::new("", key.namespace())).map(|namespace| namespace.facts.0)
    }

    /// The UID of the key's namespace, or nothing.
    pub fn namespace_uid(&self, key: &Key) -> Uid {
        let namespace = self.namespaces.get(&Key::new("", key.namespace()));
        namespace.map_or_default(|namespace| namespace.uid.clone())
    }

    pub fn account_of(&self, secret: &SecretFacts) -> Option<Arc<Object<AccountFacts>>> {
        self.accounts.get(secret.account.as_ref()?)
    }
}
