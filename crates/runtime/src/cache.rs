//! The facts of every object in a collection, kept current by kube-runtime's `watcher`.
//!
//! A relist updates entries in place and then sweeps those that it did not meet. Unlike kube's
//! `Store`, it therefore needs no second copy, and reports the deletions that the watch missed.

mod entry;
mod feed;
mod read_ahead;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use entry::Entry;
use futures::future::BoxFuture;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
pub use read_ahead::{AnyReadAhead, ReadAhead};
use tokio::sync::watch;

use crate::{Client, Collection, Facts, Key, Object, Slim};

/// How a change came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Watched,
    /// Inferred from a list, which can be older than the cache and so proves nothing.
    Listed,
}

/// A change to one object. Replacing an object under the same name is two changes.
pub enum Change<'a, F> {
    Stored {
        before: Option<&'a Object<F>>,
        after: &'a Object<F>,
        seen: Seen,
    },
    /// `version` is a resourceVersion at which the object was gone, if one is known.
    Removed {
        before: &'a Object<F>,
        version: Option<u64>,
        seen: Seen,
    },
    /// A list has ended. Objects may have come and gone unseen before it.
    Relisted,
}

type Reader<F> = Box<dyn Fn(&<F as Facts>::Source) -> F + Send + Sync>;
type Subscriber<F> = Box<dyn Fn(&Change<'_, F>) + Send + Sync>;

pub struct Cache<F: Facts> {
    /// Its label in the metrics, and its check in `/readyz`.
    name: &'static str,
    collection: Collection,
    reader: Reader<F>,
    entries: Mutex<BTreeSet<Entry<F>>>,
    subscribers: Mutex<Vec<Subscriber<F>>>,
    /// Why the first list has not ended yet.
    pending: watch::Sender<Option<String>>,
    feed: Arc<feed::State>,
}

/// A cache of any kind.
pub trait AnyCache: Send + Sync {
    fn name(&self) -> &'static str;

    fn has_subscribers(&self) -> bool;

    /// One object of its kind that may be listed with the cache's own permissions.
    fn sample(&self) -> Collection;

    fn readiness(&self) -> Result<(), String>;

    fn synced(&self) -> BoxFuture<'_, ()>;

    /// Follows the API server for ever.
    fn follow<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, !>;
}

impl<F: Facts> AnyCache for Cache<F> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn has_subscribers(&self) -> bool {
        !self.subscribers.lock().is_empty()
    }

    fn sample(&self) -> Collection {
        self.collection.sample()
    }

    fn readiness(&self) -> Result<(), String> {
        self.pending.borrow().clone().map_or(Ok(()), Err)
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { drop(self.pending.subscribe().wait_for(Option::is_none).await) })
    }

    fn follow<'a>(&'a self, client: &'a Client) -> BoxFuture<'a, !> {
        Box::pin(feed::run(self, client))
    }
}

impl<F: Facts> Cache<F> {
    /// `reader` is `F::of`, unless the facts depend on more than the object.
    pub fn new(
        name: &'static str,
        collection: Collection,
        reader: impl Fn(&F::Source) -> F + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            collection,
            reader: Box::new(reader),
            entries: Mutex::default(),
            subscribers: Mutex::default(),
            pending: watch::Sender::new(Some("the first list has not ended".into())),
            feed: Arc::default(),
        })
    }

    /// `subscriber` hears of each change once it is stored.
    pub fn subscribe(&self, subscriber: impl Fn(&Change<'_, F>) + Send + Sync + 'static) {
        self.subscribers.lock().push(Box::new(subscriber));
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Object<F>>> {
        self.entries.lock().get(key).map(|entry| entry.0.clone())
    }

    /// Of one object, in bytes, or 0.
    pub fn size(&self, key: &Key) -> u32 {
        self.get(key).map_or(0, |object| object.size)
    }

    /// Every object, in key order.
    pub fn snapshot(&self) -> Vec<Arc<Object<F>>> {
        self.entries.lock().iter().map(|entry| entry.0.clone()).collect()
    }

    /// Reads an object as the cache would.
    pub fn read(&self, source: &F::Source) -> Object<F> {
        Object::new(source, (self.reader)(source))
    }

    /// False while the cache is known to be cut off, and so may be arbitrarily old.
    pub fn is_watching(&self) -> bool {
        self.feed.is_watching()
    }

    fn apply(&self, event: Event<F::Source>) {
        match event {
            Event::Init => self
                .entries
                .lock()
                .iter()
                .for_each(|entry| entry.0.unconfirmed.store(true, Relaxed)),
            Event::InitApply(source) => self.store(&source, Seen::Listed),
            Event::InitDone => {
                let unconfirmed = |Entry(object): &Entry<F>| {
                    object.unconfirmed.load(Relaxed).then(|| object.key.clone())
                };
                let vanished: Vec<_> = self.entries.lock().iter().filter_map(unconfirmed).collect();
                vanished.iter().for_each(|key| self.remove(key, None, Seen::Listed));
                self.pending.send_replace(None);
                self.tell(&Change::Relisted);
            }
            Event::Apply(source) => self.store(&source, Seen::Watched),
            Event::Delete(source) => {
                let (meta, key) = (source.metadata(), source.metadata().key());
                // A deletion is proof only about the very object that it names.
                let is_same = self.get(&key).is_some_and(|cached| cached.is(&source));
                let seen = if is_same { Seen::Watched } else { Seen::Listed };
                self.remove(&key, meta.version().number(), seen);
            }
        }
    }

    /// After a restore of etcd, even an equal resourceVersion can stand for other content.
    fn store(&self, source: &F::Source, seen: Seen) {
        let mut object = self.read(source);
        object.size = serde_json::to_vec(source).map_or(0, |json| json.len() as u32);
        let mut before = self.get(&object.key);
        if before.take_if(|before| before.uid != object.uid).is_some() {
            self.remove(&object.key, object.version.number(), Seen::Listed);
        }
        if let Some(before) = &before {
            object.key = before.key.clone();
            object.facts.inherit(&before.facts);
        }
        let after = Arc::new(object);
        self.entries.lock().replace(Entry(after.clone()));
        self.tell(&Change::Stored { before: before.as_deref(), after: &after, seen });
    }

    fn remove(&self, key: &Key, version: Option<u64>, seen: Seen) {
        let Some(removed) = self.entries.lock().take(key) else { return };
        self.tell(&Change::Removed { before: &removed.0, version, seen });
    }

    fn tell(&self, change: &Change<'_, F>) {
        self.subscribers.lock().iter().for_each(|subscriber| subscriber(change));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LEASES, MetaOnly};

    impl Facts for () {
        type Source = MetaOnly;

        fn of(_: &MetaOnly) {}
    }

    #[test]
    fn a_relist_reports_what_is_there_and_what_has_gone() {
        let (cache, changes) =
            (Cache::new("test", LEASES.all(), <()>::of), Arc::new(Mutex::new(Vec::new())));
        let relist = |objects: &[(&str, &str)]| {
            let object =
                |(name, uid): &_| serde_json::json!({ "metadata": { "name": name, "uid": uid } });
            let objects = objects
                .iter()
                .map(|it| Event::InitApply(serde_json::from_value(object(it)).unwrap()));
            [Event::Init]
                .into_iter()
                .chain(objects)
                .chain([Event::InitDone])
                .for_each(|event| cache.apply(event));
        };
        assert!(cache.readiness().is_err());
        relist(&[("same", "a"), ("replaced", "b"), ("gone", "c")]);
        let noted = changes.clone();
        cache.subscribe(move |change| match change {
            Change::Stored { after, .. } => noted.lock().push(format!("+{}", after.uid)),
            Change::Removed { before, seen, .. } => {
                noted.lock().push(format!("-{} {seen:?}", before.uid))
            }
            Change::Relisted => {}
        });
        relist(&[("same", "a"), ("replaced", "d")]);
        assert_eq!(*changes.lock(), ["+a", "-b Listed", "+d", "-c Listed"]);
        assert_eq!((cache.snapshot().len(), cache.readiness()), (2, Ok(())));
    }
}
