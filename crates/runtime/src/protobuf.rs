//! Kubernetes' protobuf encoding, in which objects are read and written. It costs the API server
//! less than JSON does.
//!
//! Field numbers are those of the `generated.proto` files in k8s.io/api and k8s.io/apimachinery.
//! Text that the API server does not validate is declared as bytes, since it need not be UTF-8.

mod fields;

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::{DateTime, Utc};
pub use fields::{Fields, values_at};
use prost::Message;

use crate::{Error, Resource};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// Precedes the envelope in which an object or a list travels.
pub(crate) const MAGIC: &[u8] = b"k8s\0";
/// The field of the envelope that holds the object.
pub(crate) const CONTENT: u32 = 2;

pub type Map = BTreeMap<String, Vec<u8>>;

#[derive(Message)]
#[prost(skip_debug)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    r#type: Type,
    #[prost(bytes = "bytes", optional, tag = 2)]
    content: Option<Bytes>,
}

#[derive(Message)]
struct Type {
    #[prost(string, tag = 1)]
    api_version: String,
    #[prost(string, tag = 2)]
    kind: String,
}

/// The object in a reply.
pub fn unwrap(reply: Bytes) -> Result<Bytes, Error> {
    if !reply.starts_with(MAGIC) {
        return Err(Error::NotProtobuf);
    }
    Envelope::decode(reply.slice(MAGIC.len()..))?.content.ok_or(Error::Malformed)
}

pub(crate) fn wrap(resource: Resource, object: Vec<u8>) -> Bytes {
    let r#type = Type { api_version: resource.api_version.into(), kind: resource.kind.into() };
    [MAGIC, &Envelope { r#type, content: Some(object.into()) }.encode_to_vec()].concat().into()
}

#[derive(Clone, Copy, Message)]
pub(crate) struct Time {
    /// Absent from a time that is not set.
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
    #[prost(uint32, tag = 2)]
    nanos: u32,
}

impl Time {
    /// To the microsecond, which is all that the API server keeps.
    pub fn of(time: DateTime<Utc>) -> Self {
        Self { seconds: Some(time.timestamp()), nanos: time.timestamp_subsec_micros() * 1000 }
    }

    pub fn read(self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp(self.seconds?, self.nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_envelope_yields_an_object() {
        let reply = wrap(Resource::new("v1", "Thing", "things"), b"object".into());
        assert_eq!(unwrap(reply.clone()).unwrap(), "object");
        assert!((0..reply.len()).all(|cut| unwrap(reply.slice(..cut)).is_err()));
        assert!(matches!(unwrap(r#"{"kind":"Thing"}"#.into()), Err(Error::NotProtobuf)));
    }
}
