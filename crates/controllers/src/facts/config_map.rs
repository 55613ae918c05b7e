use prost::Message;
use sa_policy::{CaDigest, date::DateLabel, namespace::PublishedCa};
use sa_runtime::{
    Error,
    object::{Facts, Meta, Object},
    protobuf::Map,
};

use crate::api;

pub struct RootCaFacts(pub PublishedCa);

/// The tracking ConfigMap's `since`.
pub(crate) struct TrackingFacts(pub DateLabel);

#[derive(Message)]
struct Wire {
    #[prost(btree_map = "string, bytes", tag = 2)]
    data: Map,
    #[prost(bool, tag = 4)]
    immutable: bool,
}

impl Facts for RootCaFacts {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        let (metadata, Wire { mut data, immutable }) = (Meta::of(object)?, Wire::decode(object)?);
        let description = metadata.annotation(api::DESCRIPTION_ANNOTATION);
        Ok(metadata.with(Self(PublishedCa {
            ca: data.remove("ca.crt").map(|ca| CaDigest(sa_jwt::ca::digest(&ca))),
            has_other_keys: !data.is_empty(),
            described: description.is_some_and(|text| !text.is_empty()),
            immutable,
        })))
    }
}

impl Facts for TrackingFacts {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        let Wire { data, .. } = Wire::decode(object)?;
        let since = data.get("since").map(|since| String::from_utf8_lossy(since));
        Ok(Meta::of(object)?.with(Self(DateLabel::read(since.as_deref()))))
    }
}

/// The `ca.crt` of a ConfigMap or a Secret, if it is a usable bundle.
pub(crate) fn ca_in(object: &[u8]) -> Option<sa_jwt::CaBundle> {
    sa_jwt::CaBundle::parse(Wire::decode(object).ok()?.data.get("ca.crt")?).ok()
}
