//! Which requests the proxy interferes with, and how.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::watch;

use crate::wait;

/// A request, in the words of RBAC.
#[derive(Clone, Debug)]
pub struct Call {
    pub verb: &'static str,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// A watch that begins with every object. It counts as a list too.
    pub streams_list: bool,
    /// Connections to the proxy are numbered from 0, as they open.
    pub connection: usize,
}

impl Call {
    pub(super) fn of(method: &str, uri: &http::Uri, connection: usize) -> Self {
        let segments: Vec<_> = uri
            .path()
            .split('/')
            .skip(if uri.path().starts_with("/apis/") { 4 } else { 3 })
            .collect();
        let (namespace, rest) = match segments.as_slice() {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let [resource, name] =
            [0, 1].map(|at| rest.get(at).copied().unwrap_or_default().to_owned());
        let verb = match method {
            "GET" if uri.query().is_some_and(|query| query.contains("watch=true")) => "watch",
            "GET" if name.is_empty() => "list",
            "GET" => "get",
            "POST" => "create",
            "DELETE" => "delete",
            _ => "update",
        };
        let streams_list =
            uri.query().is_some_and(|query| query.contains("sendInitialEvents=true"));
        Self { verb, resource, namespace: namespace.into(), name, streams_list, connection }
    }

    pub fn is(&self, verb: &str, resource: &str) -> bool {
        (self.verb == verb || (self.streams_list && verb == "list")) && self.resource == resource
    }

    /// A change to anything but the Lease or an Event.
    pub fn is_work(&self) -> bool {
        matches!(self.verb, "create" | "update" | "delete")
            && matches!(&*self.resource, "secrets" | "serviceaccounts" | "configmaps")
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Forward it untouched, and count it.
    None,
    /// Answer it without asking the API server.
    Reply(u16, String),
    /// Answer it with what the API server gave earlier.
    Replay(serde_json::Value),
    /// Refuse it if it speaks protobuf, as some gateways do.
    JsonOnly,
    /// Forward it to the API server on this port instead. Other faults apply as well.
    Divert(u16),
    /// Forward it only once the rule is dropped.
    Hold,
    /// Forward it, and keep the reply back until the rule is dropped.
    HoldReply,
    /// Forward it, and reset the stream instead of replying.
    LoseReply,
    /// For a watch, open or not: keep its events back until the rule is dropped.
    Lag,
    /// For a watch, open or not: end it and lose its events. Once the rule is dropped, answer 410.
    Gap,
    /// For a watch, open or not: end it after the next whole event, as a busy server does.
    Evict,
}

pub(super) struct Shared {
    pub matches: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    pub fault: Fault,
    pub hits: AtomicUsize,
    pub active: watch::Sender<bool>,
}

impl Shared {
    pub async fn lifted(&self) {
        let _ = self.active.subscribe().wait_for(|active| !active).await;
    }

    pub fn hit(&self) {
        self.hits.fetch_add(1, Ordering::Relaxed);
    }
}

/// In force until it is dropped.
#[must_use]
pub struct Rule(pub(super) Arc<Shared>);

impl Rule {
    pub fn hits(&self) -> usize {
        self.0.hits.load(Ordering::Relaxed)
    }

    #[track_caller]
    pub fn wait_for_hits(&self, count: usize) {
        wait::until("the proxy to see a request", || self.hits() >= count);
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        self.0.active.send_replace(false);
    }
}
