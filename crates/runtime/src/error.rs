//! Failures of API work, in a form that is safe to log.

use std::{error::Error as StdError, iter, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::Status;

use crate::{Key, Kind};

const LONGEST_MESSAGE: usize = 600;

/// What rustls says of a certificate, and the cause and the fix in a user's words.
const CERTIFICATE_FAULTS: [(&str, &str); 4] = [
    (
        "CaUsedAsEndEntity",
        "it is a CA certificate itself, which this program cannot accept; give the server one \
         that a CA has signed",
    ),
    (
        "UnknownIssuer",
        "the CA in use did not sign it; give the CA that did, since the server's own certificate \
         cannot stand in for that",
    ),
    ("UnsupportedCertVersion", "it is not X.509 v3; give the server one that is"),
    (
        "not valid for name",
        "it is for other names; connect by one of those, or set tls-server-name",
    ),
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{request}: HTTP {}: {}", status.code, status.message)]
    Refused { request: String, status: Box<Status>, retry_after: Duration },
    /// No connection could be made, or no reply came in time.
    #[error("{request}: {cause}")]
    Unreachable { request: String, cause: String },
    /// The connection ended under the request, as after a GOAWAY.
    #[error("{request}: {cause}")]
    Dropped { request: String, cause: String },
    #[error("{request}: {cause}")]
    BadCertificate { request: String, cause: String },
    /// Gives the position alone, since a decoder's own message quotes the value that it met.
    #[error(
        "the reply is not the expected JSON (at column {column}); check any gateway before the \
         API server"
    )]
    Unreadable { column: usize },
    #[error("the reply to a list is not a list")]
    NotAList,
    #[error("a reply is too large")]
    TooLarge,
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
        if let Self::Refused { status, .. } = self { Some(status) } else { None }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// Whether the request may have taken effect, though no reply says so.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Dropped { .. })
    }

    /// Whether asking again may get a different answer, with nothing else having changed.
    pub fn is_transient(&self) -> bool {
        self.is_unanswered() || matches!(self.code(), Some(429 | 500..))
    }

    pub fn retry_after(&self) -> Duration {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }

    /// Whether the API server itself says that this very object does not exist. A bare 404 does
    /// not: a proxy in front of it sends those too.
    pub fn proves_absent(&self, kind: Kind, key: &Key) -> bool {
        let status =
            self.status().filter(|status| status.code == 404 && status.reason == "NotFound");
        let details = status.and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.kind == kind.plural && details.name == key.name())
    }

    pub fn is_namespace_gone(&self, namespace: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        let mut causes = details.into_iter().flat_map(|details| &details.causes);
        causes.any(|cause| cause.reason == "NamespaceTerminating")
            || self.proves_absent(Kind::of::<Namespace>(), &Key::new("", namespace))
    }

    pub(crate) fn refused(request: &str, mut status: Box<Status>, retry_after: Duration) -> Self {
        status.message = redact(&status.message);
        if status.code == 401 {
            status.message += "; the API server does not accept these credentials: renew them, or \
                               check that they are for this cluster";
        }
        Self::Refused { request: request.into(), status, retry_after }
    }

    pub(crate) fn of_transport(request: &str, error: &(dyn StdError + 'static)) -> Self {
        let chain = || iter::successors(Some(error), |&error| error.source());
        if let Some(ours) = chain().find_map(|error| error.downcast_ref::<Self>()) {
            return ours.clone();
        } else if error.is::<http_body_util::LengthLimitError>() {
            return Self::TooLarge;
        }
        let (request, mut cause) =
            (request.to_owned(), redact(&chain().last().unwrap_or(error).to_string()));
        if cause.contains("invalid peer certificate") {
            if let Some((_, advice)) = CERTIFICATE_FAULTS.iter().find(|it| cause.contains(it.0)) {
                cause = format!("the API server's certificate is refused: {advice}");
            }
            Self::BadCertificate { request, cause }
        } else if error.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect) {
            Self::Unreachable { request, cause }
        } else {
            Self::Dropped { request, cause }
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::refused("watch", status, Duration::ZERO),
            kube::Error::SerdeError(error) => error.into(),
            kube::Error::ReadEvents(ref error) if let Some(cause) = error.get_ref() => {
                Self::of_transport("watch", cause)
            }
            other => Self::of_transport("request", &other),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable { column: error.column() }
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

    fn refusal(status: Status) -> Error {
        Error::refused("GET /x", status.with_code(404).boxed(), Duration::ZERO)
    }

    #[test]
    fn only_a_status_that_names_the_object_proves_its_absence() {
        let proves = |body| {
            refusal(serde_json::from_str(body).unwrap())
                .proves_absent(Kind::of::<Namespace>(), &Key::new("", "a"))
        };
        assert!(proves(r#"{"reason":"NotFound","details":{"kind":"namespaces","name":"a"}}"#));
        assert!(!proves(r#"{"reason":"NotFound","details":{"kind":"namespaces","name":"b"}}"#));
        assert!(!proves(r#"{"reason":"NotFound","details":{}}"#));
        assert!(!proves(r#"{"message":"404 page not found"}"#));
    }

    #[test]
    fn a_quoted_credential_is_hidden_and_a_long_name_is_not() {
        let (name, secret) = ("long-name-".repeat(6), "eyJhbGciOi".repeat(5));
        let shown =
            refusal(Status::failure(&format!("{name} denied: {secret}.{secret}!"), "")).to_string();
        assert_eq!(shown, format!("GET /x: HTTP 404: {name} denied: [redacted].[redacted]!"));
        assert!(redact(&"é ".repeat(5000)).len() < LONGEST_MESSAGE + 4);
    }
}
