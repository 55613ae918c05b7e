//! The facts of every object in a collection, kept current by a watch.
//!
//! A relist updates entries in place and then sweeps those that it did not meet. It therefore needs
//! no second copy, and reports the deletions that the watch missed.

mod mirror;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Collection, Error, Key,
    object::{Facts, Object},
};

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
    /// `version` is a resourceVersion at which the object was gone.
    Removed {
        before: &'a Object<F>,
        version: &'a str,
        seen: Seen,
    },
    /// A list has ended. Objects may have come and gone unseen before it.
    Relisted,
}

type Reader<F> = Box<dyn Fn(&[u8]) -> Result<Object<F>, Error> + Send + Sync>;

pub struct Cache<F> {
    collection: Collection,
    reader: Reader<F>,
    entries: Mutex<BTreeMap<Key, Entry<F>>>,
    /// Why the first list has not ended yet.
    pending: watch::Sender<Option<String>>,
    watching: AtomicBool,
}

struct Entry<F> {
    object: Arc<Object<F>>,
    unconfirmed: bool,
}

impl<F: Facts> Cache<F> {
    pub fn new(collection: Collection) -> Self {
        Self::with_reader(collection, F::read)
    }

    /// For facts that depend on more than the object.
    pub fn with_reader(
        collection: Collection,
        reader: impl Fn(&[u8]) -> Result<Object<F>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            collection,
            reader: Box::new(reader),
            entries: Mutex::default(),
            pending: watch::Sender::new(Some("the first list has not ended".into())),
            watching: AtomicBool::new(false),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Object<F>>> {
        self.entries.lock().get(key).map(|entry| entry.object.clone())
    }

    pub fn read(&self, object: &[u8]) -> Result<Object<F>, Error> {
        Ok((self.reader)(object)?.sized(object.len()))
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries.lock().keys().cloned().collect()
    }

    /// Every object, in key order.
    pub fn snapshot(&self) -> Vec<Arc<Object<F>>> {
        self.entries.lock().values().map(|entry| entry.object.clone()).collect()
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.pending.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn synced(&self) {
        let _ = self.pending.subscribe().wait_for(Option::is_none).await;
    }

    /// False while the cache is known to be cut off, and so may be arbitrarily old.
    pub fn is_watching(&self) -> bool {
        self.watching.load(Ordering::Relaxed)
    }

    fn store(&self, mut object: Object<F>, seen: Seen, on_change: &mut impl FnMut(Change<'_, F>)) {
        let mut before = self.get(&object.key);
        if before.take_if(|before| before.uid != object.uid).is_some() {
            self.remove(&object.key, &object.version, Seen::Listed, on_change);
        }
        // After a restore of etcd, even an equal resourceVersion can stand for other content.
        if let Some(before) = &before {
            object.key = before.key.clone();
            object.facts.inherit(&before.facts);
        }
        let after = Arc::new(object);
        self.entries
            .lock()
            .insert(after.key.clone(), Entry { object: after.clone(), unconfirmed: false });
        on_change(Change::Stored { before: before.as_deref(), after: &after, seen });
    }

    fn remove(
        &self,
        key: &Key,
        version: &str,
        seen: Seen,
        on_change: &mut impl FnMut(Change<'_, F>),
    ) {
        let removed = self.entries.lock().remove(key);
        if let Some(entry) = removed {
            on_change(Change::Removed { before: &entry.object, version, seen });
        }
    }

    fn begin_relist(&self) {
        self.entries.lock().values_mut().for_each(|entry| entry.unconfirmed = true);
    }

    fn end_relist(&self, version: &str, on_change: &mut impl FnMut(Change<'_, F>)) {
        let unconfirmed = |(key, entry): (&Key, &Entry<F>)| entry.unconfirmed.then(|| key.clone());
        let vanished: Vec<_> = self.entries.lock().iter().filter_map(unconfirmed).collect();
        for key in vanished {
            self.remove(&key, version, Seen::Listed, on_change);
        }
        self.pending.send_replace(None);
        on_change(Change::Relisted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Resource, object::Meta};

    fn relist(cache: &Cache<()>, objects: &[(&str, &str, &str)]) -> Vec<String> {
        let mut changes = Vec::new();
        let mut note = |change: Change<'_, ()>| match change {
            Change::Stored { after, .. } => changes.push(format!("+{}", after.uid)),
            Change::Removed { before, seen, .. } => {
                changes.push(format!("-{} {seen:?}", before.uid))
            }
            Change::Relisted => {}
        };
        cache.begin_relist();
        for (name, uid, version) in objects {
            let mut meta = Meta::default();
            [meta.name, meta.uid, meta.resource_version] =
                [name, uid, version].map(|text| (*text).into());
            cache.store(meta.with(()), Seen::Listed, &mut note);
        }
        cache.end_relist("9", &mut note);
        changes
    }

    #[test]
    fn a_relist_reports_what_is_there_and_what_has_gone() {
        let cache = Cache::new(Resource::new("v1", "Thing", "things").all());
        assert!(cache.readiness().is_err());
        relist(
            &cache,
            &[("same", "a", "1"), ("edited", "b", "2"), ("replaced", "c", "3"), ("gone", "d", "4")],
        );
        let changes =
            relist(&cache, &[("same", "a", "1"), ("edited", "b", "5"), ("replaced", "e", "6")]);
        assert_eq!(changes, ["+a", "+b", "-c Listed", "+e", "-d Listed"]);
        assert_eq!(cache.snapshot().len(), 3);
        assert!(cache.readiness().is_ok());
    }
}
