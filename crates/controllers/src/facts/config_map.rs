use std::collections::BTreeMap;

use sa_policy::{CaDigest, date::DateLabel, namespace::PublishedCa};
use sa_runtime::{
    Error,
    object::{Facts, Meta, Object, Text},
};
use serde::{Deserialize, de::IgnoredAny};

pub struct RootCaFacts(pub PublishedCa);

/// The tracking ConfigMap's `since`.
pub(crate) struct TrackingFacts(pub DateLabel);

#[derive(Deserialize)]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Meta<'a, IgnoredAny, Annotations<'a>>,
    #[serde(borrow, default)]
    data: BTreeMap<&'a str, Text<'a>>,
    #[serde(default)]
    immutable: bool,
}

#[derive(Default, Deserialize)]
struct Annotations<'a> {
    #[serde(borrow, default, rename = "kubernetes.io/description")]
    description: Text<'a>,
}

impl Facts for RootCaFacts {
    fn read(json: &str) -> Result<Object<Self>, Error> {
        let Wire { metadata, mut data, immutable } = serde_json::from_str(json)?;
        Ok(metadata.with(Self(PublishedCa {
            ca: data.remove("ca.crt").map(|ca| CaDigest(sa_jwt::ca::digest(ca.as_bytes()))),
            has_other_keys: !data.is_empty(),
            described: !metadata.annotations.description.is_empty(),
            immutable,
        })))
    }
}

impl Facts for TrackingFacts {
    fn read(json: &str) -> Result<Object<Self>, Error> {
        let Wire { metadata, data, .. } = serde_json::from_str(json)?;
        Ok(metadata.with(Self(DateLabel::read(data.get("since").map(|since| &**since)))))
    }
}
