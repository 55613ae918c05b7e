//! Reading whole objects by the page, when much of a collection must be updated.
//!
//! The cache holds no whole object, so an update starts with a GET. Here keys wait outside their
//! queue instead, and enter it as a list passes them, each with its object. The list stays only a
//! little ahead of the work. If it slows down, for a webhook or a fault, all keys go on without it,
//! so that the queue can be fair to them.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{AnyCache, Cache};
use crate::{Client, Epoch, Facts, Key, Object, Slim, is_worth_a_list};

/// The bytes that are read and not yet worked on.
const WINDOW: u32 = 512 * 1024;
/// A list that passes fewer objects in this time is given up.
const SLOWEST: (usize, Duration) = (400, Duration::from_secs(2));

pub struct ReadAhead<F: Facts> {
    cache: Arc<Cache<F>>,
    client: Client,
    waiting: Mutex<BTreeSet<Key>>,
    /// Those that the current list has yet to pass.
    swept: Mutex<BTreeSet<Key>>,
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

    /// How many keys have yet to enter their queue.
    fn deferred(&self) -> usize;

    /// Forgets every key and object.
    fn clear(&self);

    /// Hands every deferred key to `enqueue`, for ever.
    fn run<'a>(&'a self, enqueue: &'a dyn Fn(Key)) -> LocalBoxFuture<'a, !>;
}

impl<F: Facts> ReadAhead<F> {
    pub fn new(cache: &Arc<Cache<F>>, client: &Client) -> Arc<Self> {
        let (window, (waiting, swept, added, taken)) =
            (Window { objects: HashMap::new(), bytes: 0 }.into(), Default::default());
        Arc::new(Self {
            cache: cache.clone(),
            client: client.clone(),
            waiting,
            swept,
            window,
            added,
            taken,
        })
    }

    /// The whole of this very version, if it is at hand.
    pub fn take(&self, cached: &Object<F>) -> Option<F::Source> {
        let (whole, epoch) = self.remove(&cached.key)?;
        let is_same = cached.is(&whole) && cached.version == whole.metadata().version();
        (is_same && epoch == self.client.link().epoch()).then_some(whole)
    }

    fn remove(&self, key: &Key) -> Option<(F::Source, Epoch)> {
        let mut window = self.window.lock();
        let (whole, size, epoch) = window.objects.remove(key)?;
        window.bytes -= size;
        self.taken.notify_one();
        Some((whole, epoch))
    }

    async fn sweep(&self, enqueue: &dyn Fn(Key)) {
        let (epoch, passed) = (self.client.link().epoch(), Cell::new(0));
        let hand_on = async |whole: F::Source| {
            let key = whole.metadata().key();
            passed.set(passed.get() + 1);
            if !self.swept.lock().contains(&key) {
                return;
            }
            while self.window.lock().bytes > WINDOW {
                self.taken.notified().await;
            }
            self.remove(&key);
            let (size, mut window) = (self.cache.size(&key), self.window.lock());
            window.objects.insert(key.clone(), (whole, size, epoch));
            window.bytes += size;
            self.swept.lock().remove(&key);
            enqueue(key);
        };
        let is_too_slow = async {
            loop {
                sleep(SLOWEST.1).await;
                // What fell due meanwhile does not wait for another list.
                flush(&self.waiting, enqueue);
                if passed.take() < SLOWEST.0 {
                    return;
                }
            }
        };
        tokio::select! {
            listed = self.client.list_slowly(&self.cache.collection, hand_on) => if let Err(error) = listed {
                tracing::debug!(cache = self.cache.name, err = %error, "could not read ahead");
            },
            () = is_too_slow => {}
        }
    }
}

fn flush(keys: &Mutex<BTreeSet<Key>>, enqueue: &dyn Fn(Key)) {
    let keys = std::mem::take(&mut *keys.lock());
    keys.into_iter().for_each(enqueue);
}

impl<F: Facts> AnyReadAhead for ReadAhead<F> {
    fn defer(&self, key: Key) {
        if !self.swept.lock().contains(&key) {
            self.waiting.lock().insert(key);
            self.added.notify_one();
        }
    }

    fn discard(&self, key: &Key) {
        self.remove(key);
    }

    fn deferred(&self) -> usize {
        self.waiting.lock().len() + self.swept.lock().len()
    }

    fn clear(&self) {
        (*self.waiting.lock(), *self.swept.lock()) = Default::default();
        *self.window.lock() = Window { objects: HashMap::new(), bytes: 0 };
    }

    fn run<'a>(&'a self, enqueue: &'a dyn Fn(Key)) -> LocalBoxFuture<'a, !> {
        Box::pin(async move {
            loop {
                self.added.notified().await;
                self.cache.synced().await;
                *self.swept.lock() = std::mem::take(&mut *self.waiting.lock());
                let (due, all) = (self.swept.lock().len(), self.cache.entries.lock().len());
                if is_worth_a_list(due, all) {
                    self.sweep(enqueue).await;
                }
                flush(&self.swept, enqueue);
            }
        })
    }
}
