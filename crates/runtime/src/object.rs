//! The few fields of an API object that are read.
//!
//! `managedFields` are not among them. Anyone who can patch an object can put times there that no
//! date library accepts.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use chrono::{DateTime, Utc};
use prost::Message;

use crate::{
    Error, Key,
    protobuf::{Map, Time},
};

/// An object's metadata. It has no `Debug`, since an annotation can hold a Secret's data.
#[derive(Message)]
#[prost(skip_debug)]
pub struct Meta {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 3)]
    pub namespace: String,
    #[prost(string, tag = 5)]
    pub uid: String,
    #[prost(string, tag = 6)]
    pub resource_version: String,
    #[prost(message, optional, tag = 8)]
    creation_timestamp: Option<Time>,
    #[prost(message, optional, tag = 9)]
    deletion_timestamp: Option<Time>,
    #[prost(btree_map = "string, bytes", tag = 11)]
    labels: Map,
    #[prost(btree_map = "string, bytes", tag = 12)]
    annotations: Map,
}

impl Meta {
    pub fn of(object: &[u8]) -> Result<Self, Error> {
        #[derive(Message)]
        #[prost(skip_debug)]
        struct Wire {
            #[prost(message, optional, tag = 1)]
            metadata: Option<Meta>,
        }
        Wire::decode(object)?.metadata.ok_or(Error::Malformed)
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn created(&self) -> Option<DateTime<Utc>> {
        self.creation_timestamp?.read()
    }

    pub fn deleted(&self) -> Option<DateTime<Utc>> {
        self.deletion_timestamp?.read()
    }

    pub fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn label(&self, key: &str) -> Option<Cow<'_, str>> {
        self.labels.get(key).map(|value| String::from_utf8_lossy(value))
    }

    pub fn annotation(&self, key: &str) -> Option<Cow<'_, str>> {
        self.annotations.get(key).map(|value| String::from_utf8_lossy(value))
    }

    pub fn with<F>(&self, facts: F) -> Object<F> {
        Object {
            key: self.key(),
            uid: (*self.uid).into(),
            version: (*self.resource_version).into(),
            facts,
            size: 0,
            outdated: AtomicBool::new(false),
        }
    }
}

/// What a controller keeps of one kind of object.
pub trait Facts: Sized + 'static {
    fn read(object: &[u8]) -> Result<Object<Self>, Error>;

    /// Carries memory over from the previous version of the same object.
    fn inherit(&mut self, _previous: &Self) {}
}

/// One version of an object, shrunk to its facts.
pub struct Object<F> {
    pub key: Key,
    pub uid: Arc<str>,
    pub version: Box<str>,
    pub facts: F,
    /// Of the whole object, in bytes.
    pub size: u32,
    outdated: AtomicBool,
}

impl<F> Object<F> {
    pub(crate) fn sized(self, size: usize) -> Self {
        Self { size: size.try_into().unwrap_or(u32::MAX), ..self }
    }

    /// Notes that a later version exists. The watch will deliver it, so this one needs no more work.
    pub fn mark_outdated(&self) {
        self.outdated.store(true, Ordering::Relaxed);
    }

    pub fn is_outdated(&self) -> bool {
        self.outdated.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
impl Facts for () {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        Ok(Meta::of(object)?.with(()))
    }
}
