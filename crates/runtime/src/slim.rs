//! Slim types: what kube's `Api` and `watcher` decode objects into.
//!
//! Each names only the fields that are read. One that is written back also has an [`Unknown`], which
//! carries the rest through, where k8s-openapi's types would drop whatever is newer than they are.

use std::{collections::BTreeMap, fmt::Debug};

use chrono::{DateTime, Utc};
pub use kube::{
    Resource,
    core::{DynamicResourceScope, ObjectMeta},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{Key, Kind, Version};

pub type Unknown = serde_json::Map<String, serde_json::Value>;

pub trait Slim:
    Resource<DynamicType = Kind, Scope = DynamicResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    fn metadata(&self) -> &Meta;
}

/// Implements [`Slim`] for a struct with a `metadata` field. Its `Debug` shows only its name, since
/// even an annotation can hold a Secret's data.
#[macro_export]
macro_rules! slim {
    ($type:ty) => {
        impl $crate::slim::Slim for $type {
            fn metadata(&self) -> &$crate::slim::Meta {
                &self.metadata
            }
        }

        impl $crate::slim::Resource for $type {
            type DynamicType = $crate::Kind;
            type Scope = $crate::slim::DynamicResourceScope;

            $crate::slim!(@names kind: name, group: group, version: version, plural: plural);

            fn meta(&self) -> &$crate::slim::ObjectMeta {
                &self.metadata.known
            }

            fn meta_mut(&mut self) -> &mut $crate::slim::ObjectMeta {
                &mut self.metadata.known
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.metadata.key().fmt(f)
            }
        }
    };
    (@names $($method:ident: $field:ident),+) => {$(
        fn $method(kind: &$crate::Kind) -> std::borrow::Cow<'_, str> {
            kind.$field.into()
        }
    )+};
}

/// `ObjectMeta`, without the times that a tenant can push out of any date library's range. One such
/// object would otherwise fail every list of its kind.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[serde(skip_serializing_if = "Option::is_none")]
    deletion_timestamp: Option<String>,
    /// The API server keeps them when an update leaves them out.
    #[serde(rename = "managedFields", skip_serializing)]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    pub known: ObjectMeta,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Meta {
    pub fn key(&self) -> Key {
        let [namespace, name] = [&self.known.namespace, &self.known.name].map(text);
        Key::new(namespace, name)
    }

    pub fn uid(&self) -> &str {
        text(&self.known.uid)
    }

    pub fn version(&self) -> Version {
        text(&self.known.resource_version).into()
    }

    pub fn created(&self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp(self.known.creation_timestamp.as_ref()?.0.as_second(), 0)
    }

    pub fn deleted(&self) -> Option<DateTime<Utc>> {
        self.deletion_timestamp.as_ref()?.parse().ok()
    }

    pub fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.known.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.known.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// `None` removes the annotation.
    pub fn annotate(&mut self, key: &str, value: Option<&str>) {
        set(self.known.annotations.get_or_insert_default(), key, value);
    }

    /// `None` removes the label.
    pub fn set_label(&mut self, key: &str, value: Option<&str>) {
        set(self.known.labels.get_or_insert_default(), key, value);
    }
}

fn set(map: &mut BTreeMap<String, String>, key: &str, value: Option<&str>) {
    match value {
        Some(value) => map.insert(key.into(), value.into()),
        None => map.remove(key),
    };
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// Any object, of which nothing else is read.
#[derive(Clone, Deserialize, Serialize)]
pub struct MetaOnly {
    pub metadata: Meta,
}

slim!(MetaOnly);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_and_impossible_times_are_carried_and_managed_fields_are_left_out() {
        let kept =
            json!({ "name": "a", "deletionTimestamp": "10000-01-01T00:00:00Z", "newer": [1] });
        let mut stored = kept.clone();
        stored["managedFields"] = json!([{ "time": "-0001-12-31T00:01:00Z" }]);
        let meta: Meta = serde_json::from_value(stored).unwrap();
        assert_eq!(serde_json::to_string(&meta).unwrap().matches("name").count(), 1);
        assert_eq!(json!(meta), kept);
    }
}
