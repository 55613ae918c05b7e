use std::collections::BTreeMap;

use sa_policy::{CaDigest, date::DateLabel, namespace::PublishedCa};
use sa_runtime::{Facts, Meta, Unknown};
use serde::{Deserialize, Serialize};

use crate::api;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    pub data: BTreeMap<String, String>,
    immutable: Option<bool>,
    #[serde(flatten)]
    unknown: Unknown,
}

sa_runtime::slim!(ConfigMap);

pub struct RootCaFacts(pub PublishedCa);

impl Facts for RootCaFacts {
    type Source = ConfigMap;

    fn of(ConfigMap { metadata, data, immutable, .. }: &ConfigMap) -> Self {
        Self(PublishedCa {
            ca: data.get("ca.crt").map(|ca| CaDigest(sa_jwt::ca::digest(ca.as_bytes()))),
            has_other_keys: data.keys().any(|key| key != "ca.crt"),
            described: metadata
                .annotation(api::DESCRIPTION_ANNOTATION)
                .is_some_and(|text| !text.is_empty()),
            immutable: *immutable == Some(true),
        })
    }
}

/// The tracking ConfigMap's `since`.
pub struct TrackingFacts(pub DateLabel);

impl Facts for TrackingFacts {
    type Source = ConfigMap;

    fn of(source: &ConfigMap) -> Self {
        Self(DateLabel::read(source.data.get("since").map(String::as_str)))
    }
}

/// A ConfigMap or a Secret, with the field managers of its `ca.crt`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Unknown")]
pub struct CaOwnership {
    pub metadata: Meta,
    pub managers: Vec<String>,
}

sa_runtime::slim!(CaOwnership);

impl TryFrom<Unknown> for CaOwnership {
    type Error = serde_json::Error;

    fn try_from(mut object: Unknown) -> Result<Self, Self::Error> {
        let metadata = object.remove("metadata").unwrap_or_default();
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let owners = entries.filter(|entry| entry.pointer("/fieldsV1/f:data/f:ca.crt").is_some());
        let managers = owners.filter_map(|entry| Some(entry["manager"].as_str()?.into())).collect();
        Ok(Self { managers, metadata: serde_json::from_value(metadata)? })
    }
}
