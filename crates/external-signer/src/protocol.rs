//! The messages of `ExternalJWTSigner`. Its packages `v1` and `v1alpha1` differ only in name.

use prost::Message;

/// Kubernetes 1.34 speaks only the first; 1.32 and 1.33 only the second.
pub const PACKAGES: [&str; 2] = ["v1", "v1alpha1"];
pub const SERVICE: &str = "ExternalJWTSigner";

/// The request of `FetchKeys` and `Metadata`.
#[derive(Clone, Message)]
pub struct Empty {}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct SignRequest {
    /// The token's second segment.
    #[prost(string, tag = "1")]
    pub claims: String,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct SignResponse {
    #[prost(string, tag = "1")]
    pub header: String,
    #[prost(string, tag = "2")]
    pub signature: String,
}

#[derive(Clone, Message)]
pub struct FetchKeysResponse {
    #[prost(message, repeated, tag = "1")]
    pub keys: Vec<Key>,
    #[prost(message, optional, tag = "2")]
    pub data_timestamp: Option<Timestamp>,
    #[prost(int64, tag = "3")]
    pub refresh_hint_seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Key {
    #[prost(string, tag = "1")]
    pub key_id: String,
    /// A SubjectPublicKeyInfo.
    #[prost(bytes = "vec", tag = "2")]
    pub key: Vec<u8>,
    #[prost(bool, tag = "3")]
    pub exclude_from_oidc_discovery: bool,
}

#[derive(Clone, Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Message)]
pub struct MetadataResponse {
    #[prost(int64, tag = "1")]
    pub max_token_expiration_seconds: i64,
}
