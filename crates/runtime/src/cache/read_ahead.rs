//! Reading whole objects by the page, when much of a collection must be updated.
//!
//! The cache holds no whole object, so an update starts with a GET. Here keys wait outside their
//! queue instead, and enter it as a list passes them, each with its object. The list stays only a
//! little ahead of the work. A key that misses its object costs a GET, as before.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{AnyCache, Cache};
use crate::{Client, Epoch, Facts, Key, Object, Slim};

/// A list is worth it for this many keys, if they are also this part of the collection.
const FEWEST_KEYS: usize = 200;
const SMALLEST_PART: usize = 8;
/// The bytes that are read and not yet worked on.
const WINDOW: u32 = 512 * 1024;
/// Namespaces that take nothing from a full window for this long go on without it.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct ReadAhead<F: Facts> {
    cache: Arc<Cache<F>>,
    client: Client,
    waiting: Mutex<BTreeSet<Key>>,
    window: Mutex<Window<F::Source>>,
    added: Notify,
    taken: Notify,
}

struct Window<T> {
    objects: HashMap<Key, (T, u32, Epoch)>,
    bytes: u32,
}

/// One for any kind.
pub trait AnyReadAhead: Send + Sync {
    /// Takes a key that would have gone into the queue.
    fn defer(&self, key: Key);

    /// The key has been worked on, whether or not that took its object.
    fn discard(&self, key: &Key);

    /// Hands every deferred key to `enqueue`, for ever.
    fn run<'a>(&'a self, enqueue: &'a dyn Fn(Key)) -> LocalBoxFuture<'a, Infallible>;
}

impl<F: Facts> ReadAhead<F> {
    pub fn new(cache: &Arc<Cache<F>>, client: &Client) -> Arc<Self> {
        let (window, (waiting, added, taken)) =
            (Window { objects: HashMap::new(), bytes: 0 }.into(), Default::default());
        Arc::new(Self {
            cache: cache.clone(),
            client: client.clone(),
            waiting,
            window,
            added,
            taken,
        })
    }

    /// The whole of this very version, if it is at hand.
    pub fn take(&self, cached: &Object<F>) -> Option<F::Source> {
        let (whole, epoch) = self.remove(&cached.key)?;
        (epoch == self.client.link().epoch() && *whole.metadata().version() == *cached.version)
            .then_some(whole)
    }

    fn remove(&self, key: &Key) -> Option<(F::Source, Epoch)> {
        let mut window = self.window.lock();
        let (whole, size, epoch) = window.objects.remove(key)?;
        window.bytes -= size;
        self.taken.notify_one();
        Some((whole, epoch))
    }

    async fn sweep(&self, enqueue: &dyn Fn(Key)) {
        let (epoch, mut stuck) = (self.client.link().epoch(), HashSet::new());
        let hand_on = async |whole: F::Source| {
            let key = whole.metadata().key();
            if !self.waiting.lock().contains(&key) {
                return;
            }
            while self.window.lock().bytes > WINDOW {
                if timeout(PATIENCE, self.taken.notified()).await.is_err() {
                    stuck.extend(self.empty_the_window());
                }
            }
            if !stuck.contains(key.namespace()) {
                self.remove(&key);
                let (size, mut window) = (self.cache.size(&key), self.window.lock());
                window.objects.insert(key.clone(), (whole, size, epoch));
                window.bytes += size;
            }
            self.waiting.lock().remove(&key);
            enqueue(key);
        };
        if let Err(error) = self.client.list_slowly(&self.cache.collection, hand_on).await {
            tracing::debug!(cache = self.cache.name, err = %error, "could not read ahead");
        }
    }

    /// Returns the namespaces of what it held.
    fn empty_the_window(&self) -> Vec<String> {
        let mut window = self.window.lock();
        window.bytes = 0;
        window.objects.drain().map(|(key, _)| key.namespace().into()).collect()
    }
}

impl<F: Facts> AnyReadAhead for ReadAhead<F> {
    fn defer(&self, key: Key) {
        self.waiting.lock().insert(key);
        self.added.notify_one();
    }

    fn discard(&self, key: &Key) {
        self.remove(key);
    }

    fn run<'a>(&'a self, enqueue: &'a dyn Fn(Key)) -> LocalBoxFuture<'a, Infallible> {
        Box::pin(async move {
            self.empty_the_window();
            loop {
                self.added.notified().await;
                self.cache.synced().await;
                let (waiting, all) = (self.waiting.lock().len(), self.cache.entries.lock().len());
                if waiting >= FEWEST_KEYS && waiting * SMALLEST_PART >= all {
                    self.sweep(enqueue).await;
                }
                let rest = std::mem::take(&mut *self.waiting.lock());
                rest.into_iter().for_each(enqueue);
            }
        })
    }
}
