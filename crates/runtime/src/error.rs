//! Failures of API work, in a form that is safe to log.

use std::{fmt, time::Duration};

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Deserializer};

use crate::{Key, Resource, protobuf};

const LONGEST_MESSAGE: usize = 600;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{request}: {status}")]
    Refused { request: String, status: Box<Status> },
    #[error("{request}: {cause}")]
    Unreachable { request: String, cause: String },
    /// Gives the position alone, since a decoder's own message quotes the value that it met.
    #[error("the API server's reply is not the expected JSON (at column {column})")]
    Unreadable { column: usize },
    #[error(
        "the reply is not Kubernetes' protobuf; any proxy before the API server must pass that through"
    )]
    NotProtobuf,
    #[error("the API server's reply is malformed")]
    Malformed,
    #[error("the object changed between reading and writing it")]
    Conflict,
    #[error("the connection broke between deciding and writing")]
    Interrupted,
    #[error("this process does not hold the lease")]
    NotLeader,
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused { status, .. } => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// Whether asking again may get a different answer, with nothing else having changed.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || matches!(self.code(), Some(429 | 500..))
    }

    /// Whether the server's certificate failed verification.
    pub fn is_bad_certificate(&self) -> bool {
        matches!(self, Self::Unreachable { cause, .. } if cause.contains("invalid peer certificate"))
    }

    pub fn retry_after(&self) -> Duration {
        self.status().map_or(Duration::ZERO, |status| status.retry_after)
    }

    /// Whether the API server itself says that this very object does not exist. A bare 404 does
    /// not: a proxy in front of it sends those too.
    pub fn proves_absent(&self, resource: Resource, key: &Key) -> bool {
        self.status().is_some_and(|Status { code, reason, details, .. }| {
            *code == 404
                && reason == "NotFound"
                && details.kind == resource.plural
                && details.name == key.name()
        })
    }

    pub fn is_namespace_gone(&self, namespace: &str) -> bool {
        self.proves_absent(Resource::new("v1", "Namespace", "namespaces"), &Key::new("", namespace))
            || self.status().is_some_and(|status| {
                status.details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
            })
    }

    pub(crate) fn unreachable(request: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(ours) = error.downcast_ref::<Self>() {
            return ours.clone();
        }
        let mut innermost = error;
        while let Some(source) = innermost.source() {
            // A credential plugin's error holds what the plugin printed.
            if source.is::<kube::client::AuthError>() {
                break;
            }
            innermost = source;
        }
        let cause = if innermost.is::<kube::client::AuthError>() || innermost.is::<kube::Error>() {
            "the kubeconfig's credential plugin failed".to_owned()
        } else {
            redact(&innermost.to_string())
        };
        Self::Unreachable { request: request.to_owned(), cause }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable { column: error.column() }
    }
}

impl From<prost::DecodeError> for Error {
    fn from(_: prost::DecodeError) -> Self {
        Self::Malformed
    }
}

#[derive(Clone, Debug)]
pub struct Status {
    pub code: u16,
    pub reason: String,
    message: String,
    details: Details,
    pub(crate) retry_after: Duration,
}

/// It comes in the format that the request asked for, and from a proxy as JSON.
#[derive(Deserialize, Message)]
#[prost(skip_debug)]
#[serde(default)]
struct Wire {
    /// An admission policy's denial can quote text that is not UTF-8.
    #[prost(bytes, tag = 3)]
    #[serde(deserialize_with = "text_as_bytes")]
    message: Vec<u8>,
    #[prost(string, tag = 4)]
    reason: String,
    #[prost(message, required, tag = 5)]
    details: Details,
    #[prost(uint32, tag = 6)]
    code: u32,
}

fn text_as_bytes<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<u8>, D::Error> {
    String::deserialize(text).map(Vec::from)
}

#[derive(Clone, Deserialize, Message)]
#[serde(default)]
struct Details {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 3)]
    kind: String,
    #[prost(message, repeated, tag = 4)]
    causes: Vec<Cause>,
}

#[derive(Clone, Deserialize, Message)]
#[serde(default)]
struct Cause {
    #[prost(string, tag = 1)]
    reason: String,
}

impl Status {
    /// Reads an error reply. A body that is no Status, as with a 429, becomes the message.
    pub(crate) fn read(body: Bytes) -> Self {
        let as_text = || Wire { message: body.trim_ascii().into(), ..Wire::default() };
        protobuf::unwrap(body.clone())
            .and_then(|object| Self::decode(&object))
            .unwrap_or_else(|_| serde_json::from_slice(&body).unwrap_or_else(|_| as_text()).into())
    }

    pub(crate) fn decode(object: &[u8]) -> Result<Self, Error> {
        Ok(Wire::decode(object)?.into())
    }
}

impl From<Wire> for Status {
    fn from(Wire { message, reason, details, code }: Wire) -> Self {
        let code = code.try_into().unwrap_or_default();
        let message = redact(&String::from_utf8_lossy(&message));
        Self { code, reason, message, details, retry_after: Duration::ZERO }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}: {}", self.code, self.message)
    }
}

/// Hides anything shaped like a token or a key: an admission policy's denial can quote the object
/// that it refused. Object names have no capitals, so they stay readable.
fn redact(message: &str) -> String {
    let encoded = |c: char| c.is_ascii_alphanumeric() || "+/=_-".contains(c);
    let mut safe = String::new();
    for piece in message.split_inclusive(|c| !encoded(c)) {
        let word = piece.trim_end_matches(|c| !encoded(c));
        if word.len() >= 40 && word.contains(|c: char| c.is_ascii_uppercase()) {
            safe.extend(["[redacted]", &piece[word.len()..]]);
        } else {
            safe.push_str(piece);
        }
        if safe.len() > LONGEST_MESSAGE {
            safe.truncate(safe.floor_char_boundary(LONGEST_MESSAGE));
            return safe + "...";
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(body: &str) -> Error {
        let status = Box::new(Status { code: 404, ..Status::read(body.to_owned().into()) });
        Error::Refused { request: "GET /x".into(), status }
    }

    #[test]
    fn only_a_status_that_names_the_object_proves_its_absence() {
        let proves = |body| {
            refusal(body).proves_absent(Resource::new("v1", "Thing", "things"), &Key::new("n", "a"))
        };
        assert!(proves(r#"{"reason":"NotFound","details":{"kind":"things","name":"a"}}"#));
        assert!(!proves(r#"{"reason":"NotFound","details":{"kind":"things","name":"b"}}"#));
        assert!(!proves(r#"{"reason":"NotFound","details":{}}"#));
        assert!(!proves("404 page not found"));
    }

    #[test]
    fn a_message_that_is_not_utf8_spoils_nothing_else() {
        let wire = Wire { message: b"no \xff".into(), reason: "Invalid".into(), ..Wire::default() };
        let status = Status::decode(&wire.encode_to_vec()).unwrap();
        assert_eq!([status.message, status.reason], ["no \u{fffd}", "Invalid"]);
    }

    #[test]
    fn a_quoted_credential_is_hidden_and_a_long_name_is_not() {
        let (name, secret) = ("long-name-".repeat(6), "eyJhbGciOi".repeat(5));
        let shown = refusal(&format!("{name} denied: {secret}.{secret}!")).to_string();
        assert_eq!(shown, format!("GET /x: HTTP 404: {name} denied: [redacted].[redacted]!"));
        assert!(redact(&"é ".repeat(5000)).len() < LONGEST_MESSAGE + 4);
    }
}
