//! What the reconcilers share, and the shape that they have in common.

use std::{convert::Infallible, sync::Arc};

use sa_jwt::CaBundle;
use sa_policy::CaDigest;
use sa_runtime::{
    Error, Key,
    cache::{Cache, Seen},
    client::Client,
    object::{Facts, Object},
    queue::{Lane, Next, Queue, RetryBudget},
};
use tokio::sync::watch;

use crate::{
    Settings, api,
    facts::{AccountFacts, NamespaceFacts, RootCaFacts, SecretFacts, TrackingFacts},
    fights::Fights,
    writer::Writer,
};

pub(crate) struct Context {
    pub settings: Settings,
    /// For reading. Every change goes through `writer`.
    pub client: Client,
    pub writer: Writer,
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

    /// Reads one object of a cache's kind live, as facts and as JSON.
    pub async fn read_live<F: Facts>(
        &self,
        cache: &Cache<F>,
        key: &Key,
    ) -> Result<Option<(Object<F>, String)>, Error> {
        let json = self.client.get(cache.resource(), key).await?;
        json.map(|json| Ok((F::read(&json)?, json))).transpose()
    }
}

pub(crate) struct Caches {
    pub namespaces: Cache<NamespaceFacts>,
    pub accounts: Cache<AccountFacts>,
    pub secrets: Cache<SecretFacts>,
    pub root_cas: Cache<RootCaFacts>,
    pub tracking: Cache<TrackingFacts>,
}

impl Caches {
    pub fn new() -> Self {
        Self {
            namespaces: Cache::new(api::NAMESPACES.all()),
            accounts: Cache::new(api::ACCOUNTS.all()),
            secrets: Cache::new(api::token_secrets()),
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
