//! Live evidence of which tokens are in use. Pods and workloads are read, never watched.
//!
//! Each kind is listed for one namespace or, when a pass covers many and the list is quick, for the
//! whole cluster. Either reading is shared for a few seconds, and no longer.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use sa_cluster::{AccountFacts, ServiceAccount, api, pod_spec::Workload};
use sa_policy::Account;
use sa_runtime::{Client, Epoch, Error, Facts, Key, Kind, Slim, Throttle, hash};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use crate::Context;

/// No precondition can see a new Pod, so this bounds how old a reading may be when it is acted on.
const SHELF_LIFE: Duration = Duration::from_secs(5);
/// A list of the whole cluster that takes longer would leave too little of that.
const LONGEST_WIDE_LIST: Duration = Duration::from_secs(2);
const MOST_NAMESPACED_LISTS: usize = 20;

/// One reading of each kind.
pub(super) struct Usage(Vec<Arc<Reading>>);

#[derive(Default)]
struct Reading {
    /// Only those that list a Secret.
    accounts: HashMap<Key, Account>,
    /// Hashes of the Secrets that are named. A collision only keeps a token.
    named: HashSet<u64>,
    ended: Option<Instant>,
}

impl Usage {
    pub fn account(&self, key: &Key) -> Option<&Account> {
        self.0.iter().find_map(|reading| reading.accounts.get(key))
    }

    pub fn names(&self, secret: &Key) -> bool {
        let secret = hash(secret);
        self.0.iter().any(|reading| reading.named.contains(&secret))
    }
}

impl Reading {
    async fn take(client: &Client, kind: Kind, namespace: &str) -> Result<Arc<Self>, Error> {
        let (mut reading, list) = (Self::default(), kind.all().within(namespace));
        if kind == api::ACCOUNTS {
            let keep = |stored: ServiceAccount| {
                if !stored.secrets.is_empty() {
                    reading.accounts.insert(stored.metadata().key(), AccountFacts::of(&stored).0);
                }
            };
            client.list(&list, keep).await?;
        } else {
            let note = |holder: Workload| {
                let key = holder.metadata().key();
                reading
                    .named
                    .extend(holder.spec.secret_names().keys().map(|name| hash(&key.sibling(name))));
            };
            client.list(&list, note).await?;
        }
        Ok(Self { ended: Some(Instant::now()), ..reading }.into())
    }
}

/// A reading or a failure, and the moment from which its age counts.
type Shared = OnceCell<(Instant, Result<Arc<Reading>, Error>)>;

/// A plural, a namespace or nothing for all, the epoch, and a moment after which it must begin.
type List = (&'static str, String, Epoch, Option<Instant>);

pub(super) struct Readings {
    shared: Mutex<HashMap<List, Arc<Shared>>>,
    /// The kinds that this pass lists for the whole cluster.
    wide: Mutex<Vec<Kind>>,
    /// After these, only retries are left, which are not worth such lists.
    attempts_left: Mutex<usize>,
    pruning: Throttle,
}

impl Default for Readings {
    fn default() -> Self {
        Self {
            shared: Mutex::default(),
            wide: Mutex::default(),
            attempts_left: Mutex::default(),
            pruning: Throttle::new(Duration::from_secs(1), 1),
        }
    }
}

impl Readings {
    pub fn count_attempt(&self) {
        let mut left = self.attempts_left.lock();
        *left = left.saturating_sub(1);
        self.wide.lock().retain(|_| *left > 0);
    }

    /// `candidates` are in key order.
    pub fn expect(&self, candidates: &[Key]) {
        let namespaces =
            candidates.chunk_by(|one, other| one.namespace() == other.namespace()).count();
        *self.attempts_left.lock() = candidates.len();
        let kinds = api::POD_SPEC_HOLDERS.into_iter().chain([api::ACCOUNTS]);
        *self.wide.lock() = kinds.filter(|_| namespaces > MOST_NAMESPACED_LISTS).collect();
    }

    pub async fn of(&self, context: &Context, namespace: &str) -> Result<Usage, Error> {
        let ([pods, workloads @ ..], client) = (api::POD_SPEC_HOLDERS, &context.client);
        let others = workloads.into_iter().chain([api::ACCOUNTS]);
        let mut readings =
            try_join_all(others.map(|kind| self.of_kind(client, kind, namespace, None))).await?;
        // Last, so that no slow list of another kind ages the evidence that matters most, and a Pod
        // that has outlived its workload is seen.
        let after = readings.iter().filter_map(|reading| reading.ended).max();
        // They follow each new reading of another kind, so they are listed widely only if all are.
        if self.wide.lock().len() <= api::POD_SPEC_HOLDERS.len() {
            self.wide.lock().retain(|kind| *kind != pods);
        }
        readings.push(self.of_kind(client, pods, namespace, after).await?);
        Ok(Usage(readings))
    }

    async fn of_kind(
        &self,
        client: &Client,
        kind: Kind,
        namespace: &str,
        after: Option<Instant>,
    ) -> Result<Arc<Reading>, Error> {
        let share = |namespace: &str| {
            self.share((kind.plural, namespace.into(), client.link().epoch(), after))
        };
        if self.wide.lock().contains(&kind) {
            let read = async || {
                let (started, reading) = (
                    Instant::now(),
                    timeout(LONGEST_WIDE_LIST, Reading::take(client, kind, "")).await,
                );
                (started, reading.unwrap_or(Err(Error::TooLarge)))
            };
            match share("").get_or_init(read).await {
                (_, Ok(reading)) => return Ok(reading.clone()),
                (_, Err(_)) => self.wide.lock().retain(|wide| *wide != kind),
            }
        }
        let read = async || {
            let reading = Reading::take(client, kind, namespace).await;
            (Instant::now(), reading)
        };
        share(namespace).get_or_init(read).await.1.clone()
    }

    fn share(&self, list: List) -> Arc<Shared> {
        let is_fresh =
            |shared: &Shared| shared.get().is_none_or(|(taken, _)| taken.elapsed() < SHELF_LIFE);
        let mut all = self.shared.lock();
        if self.pruning.allows() {
            all.retain(|_, shared| is_fresh(shared));
        }
        let shared = all.entry(list).or_default();
        if !is_fresh(shared) {
            *shared = Arc::default();
        }
        shared.clone()
    }

    pub fn clear(&self) {
        *self.shared.lock() = HashMap::new();
    }
}
