//! As much of Kubernetes' protobuf encoding as the benchmark needs.

use std::collections::BTreeMap;

use prost::Message;

const MAGIC: &[u8] = b"k8s\0";

/// A Secret or a ConfigMap, which number these fields alike, or the metadata of anything.
#[derive(Message)]
pub struct Object {
    #[prost(message, required, tag = 1)]
    pub metadata: Metadata,
    #[prost(btree_map = "string, bytes", tag = 2)]
    pub data: BTreeMap<String, Vec<u8>>,
    /// Of a Secret.
    #[prost(string, tag = 3)]
    pub r#type: String,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 5)]
    pub uid: String,
    #[prost(string, tag = 6)]
    pub resource_version: String,
    #[prost(btree_map = "string, string", tag = 11)]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = 12)]
    pub annotations: BTreeMap<String, String>,
}

/// It names no kind, so the API server takes that from the path.
#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 2)]
    object: Object,
}

impl Object {
    pub fn into_body(self) -> Vec<u8> {
        [MAGIC, &Envelope { object: self }.encode_to_vec()].concat()
    }

    pub fn from_body(body: &[u8]) -> Option<Self> {
        Some(Envelope::decode(body.strip_prefix(MAGIC)?).ok()?.object)
    }
}

pub(crate) fn is_protobuf(body: &[u8]) -> bool {
    body.starts_with(MAGIC)
}
