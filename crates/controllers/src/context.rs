//! What the reconcilers share, and the shape that they have in common.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use sa_jwt::CaBundle;
use sa_policy::{CaDigest, Uid};
use sa_runtime::{
    Error, Key, Resource,
    cache::{Cache, Seen},
    client::Client,
    lease::Authority,
    link::Epoch,
    object::{Facts, Object},
    queue::{Lane, Next, Queue, RetryBudget},
    throttle::Throttle,
};

use crate::{
    Settings, api,
    ca_gate::CaGate,
    facts::{AccountFacts, NamespaceFacts, RootCaFacts, SecretFacts, TrackingFacts},
    verifier::Verifier,
    writer::Writer,
};

/// Checking signatures only feeds reports, so it may not slow a start or a backlog. A token beyond
/// this budget is judged by the key that it names.
const VERIFIED_AT_ONCE: u32 = 1000;
const VERIFIED_PER_SECOND: u32 = 100;

/// For each of the two objects that a new namespace is given. A webhook that hangs in this many
/// namespaces at once holds up the others.
pub(crate) const NAMESPACE_WORKERS: usize = 32;

pub(crate) struct Context {
    pub settings: Settings,
    /// For reading. Every change goes through `writer`.
    pub client: Client,
    pub writer: Writer,
    pub authority: Authority,
    pub caches: Arc<Caches>,
    pub ca: CaGate,
    pub retries: RetryBudget,
}

impl Context {
    pub fn ca(&self) -> Option<Arc<CaBundle>> {
        self.ca.in_use()
    }

    pub fn ca_digest(&self) -> Option<CaDigest> {
        self.ca().map(|ca| CaDigest(ca.digest()))
    }

    /// Reads one object live, as facts and whole.
    pub async fn read_live<F: Facts>(
        &self,
        resource: Resource,
        key: &Key,
    ) -> Result<Option<(Object<F>, Bytes)>, Error> {
        let stored = self.client.get(resource, key).await?;
        stored.map(|stored| Ok((F::read(&stored)?, stored))).transpose()
    }

    /// The same for a token Secret, whose signature is checked as it is read.
    pub async fn read_secret(
        &self,
        key: &Key,
    ) -> Result<Option<(Object<SecretFacts>, Bytes)>, Error> {
        let stored = self.client.get(api::SECRETS, key).await?;
        stored.map(|stored| Ok((self.caches.secrets.read(&stored)?, stored))).transpose()
    }

    /// Fails if there has been a break since `epoch`, in which a decision's evidence was gathered.
    pub fn still_in(&self, epoch: Epoch) -> Result<(), Error> {
        (self.client.link().epoch() == epoch).then_some(()).ok_or(Error::Interrupted)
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
            accounts: Cache::with_reader(api::ACCOUNTS.all(), AccountFacts::read_briefly),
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

    /// The UID of the key's namespace, or nothing.
    pub fn namespace_uid(&self, key: &Key) -> Uid {
        let namespace = self.namespaces.get(&Key::new("", key.namespace()));
        namespace.map(|namespace| namespace.uid.clone()).unwrap_or_default()
    }

    /// The bytes of a token Secret and its account.
    pub fn size_with_account(&self, key: &Key) -> u32 {
        let Some(secret) = self.secrets.get(key) else { return 0 };
        secret.size + self.account_of(&secret.facts).map_or(0, |account| account.size)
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

    /// How many bytes working on the key would read.
    fn size(&self, _key: &Key) -> u32 {
        0
    }

    async fn reconcile(&self, key: Key) -> Result<Next, Error>;

    fn consider(&self, key: Key, seen: Seen) {
        if self.queue().is_running() && self.is_due(&key) {
            let lane = if seen == Seen::Watched { Lane::Fresh } else { Lane::Backlog };
            self.queue().add(key.clone(), lane, self.size(&key));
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
