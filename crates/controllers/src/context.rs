//! What the reconcilers share, and the shape that they have in common.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use sa_jwt::CaBundle;
use sa_policy::CaDigest;
use sa_runtime::{
    Error, Key,
    cache::{Cache, Seen},
    client::Client,
    lease::Authority,
    object::{Facts, Object},
    queue::{Lane, Next, Queue, RetryBudget},
    throttle::Throttle,
};
use tokio::sync::watch;

use crate::{
    Settings, api,
    facts::{AccountFacts, NamespaceFacts, RootCaFacts, SecretFacts, TrackingFacts},
    fights::Fights,
    verifier::Verifier,
    writer::Writer,
};

/// Checking signatures only feeds reports, so it may not slow a start or a backlog. A token beyond
/// this budget is judged by the key that it names.
const VERIFIED_AT_ONCE: u32 = 1000;
const VERIFIED_PER_SECOND: u32 = 100;

pub(crate) struct Context {
    pub settings: Settings,
    /// For reading. Every change goes through `writer`.
    pub client: Client,
    pub writer: Writer,
    pub authority: Authority,
    pub caches: Arc<Caches>,
    pub ca: watch::Receiver<Option<Arc<CaBundle>>>,
    pub retries: RetryBudget,
    pub fights: Fights,
}

impl Context {
    pub fn ca(&self) -> Option<Arc<CaBundle>> {
        self.ca.borrow().clone()
    }

    pub fn ca_digest(&self) -> Option<CaDigest> {
        self.ca.borrow().as_ref().map(|ca| CaDigest(ca.digest()))
    }

    /// Reads one object of a cache's kind live, as facts and whole.
    pub async fn read_live<F: Facts>(
        &self,
        cache: &Cache<F>,
        key: &Key,
    ) -> Result<Option<(Object<F>, Bytes)>, Error> {
        let stored = self.client.get(cache.resource(), key).await?;
        stored.map(|stored| Ok((cache.read(&stored)?, stored))).transpose()
    }
}

pub(crate) struct Caches {
    pub namespaces: Cache<NamespaceFacts>,
    pub accounts: Cache<AccountFacts>,
    pub secrets: Cache<SecretFacts>,
    pub root_cas: Cache<RootCaFacts>,
    pub tracking: Cache<TrackingFacts>,
    pub verifier: Arc<Verifier>,
}

impl Caches {
    pub fn new() -> Self {
        let verifier = Arc::<Verifier>::default();
        let (keys, budget) = (
            verifier.clone(),
            Throttle::new(Duration::from_secs(1) / VERIFIED_PER_SECOND, VERIFIED_AT_ONCE),
        );
        let read_secret =
            move |stored: &[u8]| SecretFacts::read_with(stored, &keys, budget.allows());
        Self {
            verifier,
            namespaces: Cache::new(api::NAMESPACES.all()),
            accounts: Cache::new(api::ACCOUNTS.all()),
            secrets: Cache::with_reader(api::token_secrets(), read_secret),
            root_cas: Cache::new(api::root_cas()),
            tracking: Cache::new(api::CONFIG_MAPS.only(&api::tracking_key())),
        }
    }

    pub fn namespace_of(&self, key: &Key) -> Option<sa_policy::namespace::Namespace> {
        self.namespaces.get(&Key::new("", key.namespace())).map(|namespace| namespace.facts.0)
    }

    /// The key of the object called `name` in each namespace.
    pub fn in_each_namespace(&self, name: &str) -> Vec<Key> {
        self.namespaces
            .snapshot()
            .iter()
            .map(|namespace| Key::new(namespace.key.name(), name))
            .collect()
    }

    pub fn account_of(&self, secret: &SecretFacts) -> Option<Arc<Object<AccountFacts>>> {
        self.accounts.get(secret.account.as_ref()?)
    }
}

/// Works from state, not from events: whatever is due can be found again in the caches, which is
/// all that a new leader has.
pub(crate) trait Reconciler {
    fn queue(&self) -> &Queue;

    /// Ends once the caches that it decides from are filled.
    async fn ready(&self);

    /// Every key that could be due.
    fn keys(&self) -> Vec<Key>;

    /// Whether the caches show anything to do. It keeps settled objects out of the queue.
    fn is_due(&self, key: &Key) -> bool;

    async fn reconcile(&self, key: Key) -> Result<Next, Error>;

    fn consider(&self, key: Key, seen: Seen) {
        if self.queue().is_running() && self.is_due(&key) {
            self.queue().add(key, if seen == Seen::Watched { Lane::Fresh } else { Lane::Backlog });
        }
    }

    fn resync(&self) {
        if self.queue().is_running() {
            self.keys().into_iter().for_each(|key| self.consider(key, Seen::Listed));
        }
    }

    async fn run(&self) -> Infallible {
        self.ready().await;
        self.queue().run(|| self.resync(), |key| self.reconcile(key)).await
    }
}
