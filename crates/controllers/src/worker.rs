//! A reconciler with its queue, and how it comes to hear of the objects that concern it.

use std::{ops::Deref, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{LocalBoxFuture, OptionFuture},
};
use parking_lot::Mutex;
use sa_runtime::{
    AnyCache, AnyReadAhead, Cache, Change, Error, Facts, Key, Lane, Next, Object, Queue, Seen,
};

use crate::Context;

/// For each of the two objects that a new namespace is given. A webhook that hangs in this many
/// namespaces at once holds up the others.
pub(crate) const NAMESPACE_WORKERS: usize = 32;

pub(crate) type Task<'a> = LocalBoxFuture<'a, !>;

/// Works from state, not from events: whatever is due can be found again in the caches, which is
/// all that a new leader has.
pub(crate) trait Reconciler: Send + Sync + Sized + 'static {
    /// For work that falls due with time: how often every key is considered again. Unlike a timer
    /// for each, that takes no memory, and follows a clock that is set.
    const TICK: Option<Duration> = None;

    /// Whether the caches show anything to do. It keeps settled objects out of the queue.
    fn is_due(&self, key: &Key) -> bool;

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error>;

    /// How many bytes working on the key would read.
    fn size(&self, _key: &Key) -> u32 {
        0
    }

    /// For a reconciler that may have to update most of a collection.
    fn read_ahead(&self) -> Option<&dyn AnyReadAhead> {
        None
    }

    /// Whether working on a key that is due would read its object whole.
    fn would_read(&self, _key: &Key) -> bool {
        true
    }

    /// The keys that could be due, besides those that [`Worker::watch`] finds.
    fn keys(&self) -> Vec<Key> {
        Vec::new()
    }

    /// Ends once work may start. The caches given to [`Worker::watch`] are waited for anyway.
    async fn ready(&self) {}

    /// The lease is lost.
    fn stopped(&self) {}
}

pub(crate) struct Worker<R> {
    reconciler: R,
    pub context: Arc<Context>,
    pub queue: Queue,
    watched: Mutex<Vec<Watched>>,
}

/// A cache, and the keys that all its objects concern.
type Watched = (Arc<dyn AnyCache>, Box<dyn Fn() -> Vec<Key> + Send + Sync>);

/// A worker of any reconciler.
pub(crate) trait AnyWorker: Send + Sync {
    fn resync(&self);
    fn lead(&self) -> Task<'_>;
    fn stopped(&self);
}

/// What the enabled controllers add themselves to.
pub(crate) struct Setup {
    pub context: Arc<Context>,
    pub workers: Vec<Arc<dyn AnyWorker>>,
    /// These run on a standby too.
    pub tasks: Vec<Task<'static>>,
}

impl Setup {
    pub fn add<R: Reconciler>(
        &mut self,
        queue: &'static str,
        workers: usize,
        reconciler: R,
    ) -> Arc<Worker<R>> {
        let (queue, context) =
            (Queue::new(queue, workers, &self.context.retries), self.context.clone());
        let worker = Arc::new(Worker { reconciler, context, queue, watched: Mutex::default() });
        let measured = worker.clone();
        worker.queue.count_as_waiting(move || measured.read_ahead().map_or(0, |it| it.deferred()));
        self.workers.push(worker.clone());
        worker
    }
}

impl<R: Reconciler> Worker<R> {
    /// Considers the key that an object of `cache` concerns, whenever that object changes or goes.
    pub fn watch<F: Facts>(
        self: &Arc<Self>,
        cache: &Arc<Cache<F>>,
        concerns: fn(&Object<F>) -> Option<Key>,
    ) -> &Arc<Self> {
        let listed = cache.clone();
        let keys = move || listed.snapshot().iter().filter_map(|object| concerns(object)).collect();
        self.watched.lock().push((cache.clone(), Box::new(keys)));
        self.observe(cache, move |worker, change| match *change {
            Change::Stored { after: object, seen, .. }
            | Change::Removed { before: object, seen, .. } => {
                concerns(object).into_iter().for_each(|key| worker.consider(key, seen));
            }
            Change::Relisted => worker.resync(),
        })
    }

    /// Considers the token Secrets that name an account, whenever that account appears.
    pub fn watch_new_accounts(self: &Arc<Self>) -> &Arc<Self> {
        self.observe(&self.context.caches.accounts, |worker, change| {
            if let Change::Stored { before: None, after, seen } = change {
                let naming = worker.context.caches.secrets_naming(&after.key);
                naming.into_iter().for_each(|key| worker.consider(key, *seen));
            }
        })
    }

    /// For a reconciler that needs to see the changes themselves.
    pub fn observe<F: Facts>(
        self: &Arc<Self>,
        cache: &Cache<F>,
        on_change: impl Fn(&Self, &Change<'_, F>) + Send + Sync + 'static,
    ) -> &Arc<Self> {
        let worker = self.clone();
        cache.subscribe(move |change| on_change(&worker, change));
        self
    }

    pub fn consider(&self, key: Key, seen: Seen) {
        if self.queue.is_running() && self.is_due(&key) {
            self.context.writer.fights.note_change(&key);
            if seen == Seen::Watched {
                self.queue.add(key.clone(), Lane::Fresh, self.size(&key));
            } else {
                self.add_to_backlog(key);
            }
        }
    }

    pub fn add_to_backlog(&self, key: Key) {
        match self.read_ahead().filter(|_| !self.queue.holds(&key) && self.would_read(&key)) {
            Some(read_ahead) => read_ahead.defer(key),
            None => self.queue.add(key.clone(), Lane::Backlog, self.size(&key)),
        }
    }

    async fn work_on(&self, key: Key) -> Result<Next, Error> {
        let outcome = R::reconcile(self, key.clone()).await;
        self.read_ahead().inspect(|read_ahead| read_ahead.discard(&key));
        // The watch can deliver the result of a write before its reply does.
        if self.queue.is_added_again(&key) {
            self.context.writer.fights.note_change(&key);
        }
        outcome
    }
}

impl<R: Reconciler> AnyWorker for Worker<R> {
    fn resync(&self) {
        if self.queue.is_running() {
            let watched = Vec::from_iter(self.watched.lock().iter().flat_map(|(_, keys)| keys()));
            self.keys().into_iter().chain(watched).for_each(|key| self.consider(key, Seen::Listed));
        }
    }

    fn lead(&self) -> Task<'_> {
        let caches = Vec::from_iter(self.watched.lock().iter().map(|(cache, _)| cache.clone()));
        let work = async move {
            self.ready().await;
            for cache in caches {
                cache.synced().await;
            }
            let tick = async {
                while let Some(tick) = R::TICK {
                    tokio::time::sleep(tick).await;
                    self.resync();
                }
                std::future::pending().await
            };
            let enqueue = |key: Key| self.queue.add(key.clone(), Lane::Backlog, self.size(&key));
            let read_ahead = OptionFuture::from(self.read_ahead().map(|it| it.run(&enqueue)));
            tokio::select! {
                // The queue takes no key until it runs.
                biased;
                never = self.queue.run(|| self.resync(), |key| self.work_on(key)) => never,
                never = tick => never,
                Some(never) = read_ahead => never,
            }
        };
        work.boxed_local()
    }

    fn stopped(&self) {
        self.read_ahead().inspect(|read_ahead| read_ahead.clear());
        self.reconciler.stopped();
    }
}

impl<R> Deref for Worker<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.reconciler
    }
}
