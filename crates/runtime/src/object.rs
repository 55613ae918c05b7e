//! Two views of an API object: the few fields that are read, and the whole for writing back.
//!
//! Neither decodes `managedFields`. Anyone who can patch an object can put times there that no date
//! library accepts.

use std::{
    borrow::Cow,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, value::RawValue};

use crate::{Error, Key};

/// A JSON string, borrowed from the reply where it has no escapes.
#[derive(Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// An object's metadata, with just the labels and annotations that `L` and `A` name.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[serde(bound(
    deserialize = "'de: 'a, L: Deserialize<'de> + Default, A: Deserialize<'de> + Default"
))]
pub struct Meta<'a, L = IgnoredAny, A = IgnoredAny> {
    pub name: Text<'a>,
    pub namespace: Text<'a>,
    pub uid: Text<'a>,
    pub resource_version: Text<'a>,
    creation_timestamp: Option<Text<'a>>,
    deletion_timestamp: Option<Text<'a>>,
    managed_fields: Option<&'a RawValue>,
    pub labels: L,
    pub annotations: A,
}

impl<'a> Meta<'a> {
    pub fn of(json: &'a str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Wire<'a> {
            #[serde(borrow)]
            metadata: Meta<'a>,
        }
        Ok(serde_json::from_str::<Wire<'_>>(json)?.metadata)
    }
}

impl<L, A> Meta<'_, L, A> {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn created(&self) -> Option<DateTime<Utc>> {
        time(self.creation_timestamp.as_ref()?)
    }

    pub fn deleted(&self) -> Option<DateTime<Utc>> {
        time(self.deletion_timestamp.as_ref()?)
    }

    pub fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The `json` that this was read from, with its `managedFields` made null.
    pub fn without_managed_fields(&self, json: &str) -> String {
        let around = self.managed_fields.map(RawValue::get).and_then(|fields| {
            let start = fields.as_ptr().addr().checked_sub(json.as_ptr().addr())?;
            json.get(..start).zip(json.get(start + fields.len()..))
        });
        around.map_or_else(|| json.to_owned(), |(before, after)| [before, "null", after].concat())
    }

    pub fn with<F>(&self, facts: F) -> Object<F> {
        Object {
            key: self.key(),
            uid: (*self.uid).into(),
            version: (*self.resource_version).into(),
            facts,
            outdated: AtomicBool::new(false),
        }
    }
}

fn time(text: &str) -> Option<DateTime<Utc>> {
    DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc())
}

/// What a controller keeps of one kind of object.
pub trait Facts: Sized + 'static {
    fn read(json: &str) -> Result<Object<Self>, Error>;

    /// Carries memory over from the previous version of the same object.
    fn inherit(&mut self, _previous: &Self) {}
}

/// One version of an object, shrunk to its facts.
pub struct Object<F> {
    pub key: Key,
    pub uid: Arc<str>,
    pub version: Box<str>,
    pub facts: F,
    outdated: AtomicBool,
}

impl<F> Object<F> {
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
    fn read(json: &str) -> Result<Object<Self>, Error> {
        Ok(Meta::of(json)?.with(()))
    }
}

/// The whole object, fields unknown to us included, ready to edit and PUT. The API server keeps
/// its `managedFields` when a PUT has none.
pub fn editable(json: &str) -> Result<Value, Error> {
    let mut object: Map<String, Value> =
        serde_json::from_str(&Meta::of(json)?.without_managed_fields(json))?;
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
    metadata.ok_or(Error::Unreadable { column: 0 })?.remove("managedFields");
    Ok(object.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_are_carried_and_managed_fields_are_never_decoded() {
        let deep = "[".repeat(500) + &"]".repeat(500);
        let json =
            format!(r#"{{"new":1,"metadata":{{"name":"a","newer":2,"managedFields":{deep}}}}}"#);
        assert_eq!(
            editable(&json).unwrap(),
            json!({"new": 1, "metadata": {"name": "a", "newer": 2}})
        );
        assert_eq!(&*Meta::of(&json).unwrap().name, "a");
    }

    #[test]
    fn only_the_objects_own_managed_fields_are_cut_out() {
        let json = |own| {
            format!(
                r#"{{"é":{{"managedFields":[1]}},"metadata":{{"managedFields": {own} ,"x":[1]}}}}"#
            )
        };
        for read in ["[1]", "null"].map(json) {
            assert_eq!(Meta::of(&read).unwrap().without_managed_fields(&read), json("null"));
        }
    }

    #[test]
    fn a_decoding_error_quotes_nothing() {
        let error = Meta::of(r#"{"metadata":"hunter2"}"#).err().unwrap();
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
