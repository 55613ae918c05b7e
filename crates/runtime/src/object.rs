//! An object, shrunk to the facts that a controller keeps of it.

use std::sync::atomic::{AtomicBool, Ordering};

use kube::api::{DeleteParams, Preconditions};
use sa_uid::Uid;
use serde::Serialize;

use crate::{Key, Slim, Version};

pub trait Facts: Sized + Send + Sync + 'static {
    type Source: Slim + Serialize;

    fn of(source: &Self::Source) -> Self;

    /// Carries memory over from the previous version of the same object.
    fn inherit(&mut self, _previous: &Self) {}
}

/// One version of an object.
pub struct Object<F> {
    pub key: Key,
    pub uid: Uid,
    pub version: Version,
    pub facts: F,
    /// Of the whole object, in bytes. Only a cache sets it.
    pub size: u32,
    outdated: AtomicBool,
    /// A relist has not met it yet.
    pub(crate) unconfirmed: AtomicBool,
}

impl<F: Facts> Object<F> {
    pub fn of(source: &F::Source) -> Self {
        Self::new(source, F::of(source))
    }
}

impl<F> Object<F> {
    pub fn new(source: &impl Slim, facts: F) -> Self {
        let meta = source.metadata();
        let (key, uid, version) = (meta.key(), meta.uid().into(), meta.version());
        Self {
            key,
            uid,
            version,
            facts,
            size: 0,
            outdated: false.into(),
            unconfirmed: false.into(),
        }
    }

    /// Whether `whole` is this object, in any version.
    pub fn is(&self, whole: &impl Slim) -> bool {
        self.uid == whole.metadata().uid().into()
    }

    /// For a deletion of this very version, and no other.
    pub fn delete_params(&self) -> DeleteParams {
        let (uid, resource_version) = (Some(self.uid.to_string()), Some(self.version.to_string()));
        DeleteParams::default().preconditions(Preconditions { uid, resource_version })
    }

    /// Notes that a later version exists. The watch will deliver it, so this one needs no more work.
    pub fn mark_outdated(&self) {
        self.outdated.store(true, Ordering::Relaxed);
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated.load(Ordering::Relaxed)
    }
}
