//! Warning Events: best effort, bounded, and off the path of any other write.

use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use bytes::Bytes;
use chrono::{SecondsFormat, Utc};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use sa_policy::{Reason, Uid};
use sa_runtime::{
    Error, Key, Resource,
    client::{Method, Request},
    object::Object,
    throttle::Throttle,
};
use serde_json::json;
use tokio::sync::Notify;

use crate::{api, metrics::EVENTS};

const MOST_PENDING: usize = 500;
/// The API server takes no longer one.
const LONGEST_NOTE: usize = 1024;
/// Each serves another namespace, so that a slow webhook in one does not silence the rest.
const SENDERS: usize = 4;
/// One namespace's flood leaves room for the others.
const MOST_PENDING_PER_NAMESPACE: usize = 25;

pub(crate) struct Subject {
    pub resource: Resource,
    pub key: Key,
    pub uid: Uid,
}

impl Subject {
    pub fn new<F>(resource: Resource, object: &Object<F>) -> Self {
        Self { resource, key: object.key.clone(), uid: object.uid.clone() }
    }
}

struct Event {
    subject: Subject,
    action: &'static str,
    reason: Reason,
    note: String,
}

pub(super) struct Events {
    pending: Mutex<VecDeque<Event>>,
    added: Notify,
    pace: Throttle,
}

impl Events {
    pub fn new() -> Self {
        Self {
            pending: Mutex::default(),
            added: Notify::new(),
            pace: Throttle::new(Duration::from_millis(100), 50),
        }
    }

    pub fn push(&self, subject: Subject, action: &'static str, reason: Reason, note: String) {
        let note = note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned();
        let mut pending = self.pending.lock();
        let (namespace, name) = (subject.key.namespace(), subject.key.name());
        let neighbours = pending.iter().filter(|event| event.subject.key.namespace() == namespace);
        if pending.len() >= MOST_PENDING || neighbours.count() >= MOST_PENDING_PER_NAMESPACE {
            tracing::debug!(namespace, name, %reason, note, "dropped an Event");
            EVENTS.with_label_values(&["dropped"]).inc();
        } else {
            pending.push_back(Event { subject, action, reason, note });
            self.added.notify_one();
        }
    }

    /// Logs each Event, and records it too if there is a way to `send` it.
    pub async fn deliver<Sent: Future<Output = Result<Bytes, Error>>>(
        &self,
        send: Option<impl Fn(Request) -> Sent>,
    ) -> Infallible {
        let (mut sending, mut busy) = (FuturesUnordered::new(), HashSet::new());
        loop {
            while busy.len() < SENDERS
                && let Some(event) = self.take_from_outside(&busy)
            {
                busy.insert(event.subject.key.namespace().to_owned());
                let send = send.as_ref();
                sending.push(async move {
                    self.record(&event, send).await;
                    event.subject.key
                });
            }
            tokio::select! {
                Some(key) = sending.next() => drop(busy.remove(key.namespace())),
                () = self.added.notified() => {}
            }
        }
    }

    fn take_from_outside(&self, namespaces: &HashSet<String>) -> Option<Event> {
        let mut pending = self.pending.lock();
        let is_free = |event: &Event| !namespaces.contains(event.subject.key.namespace());
        pending.iter().position(is_free).and_then(|at| pending.remove(at))
    }

    async fn record<Sent: Future<Output = Result<Bytes, Error>>>(
        &self,
        event: &Event,
        send: Option<&impl Fn(Request) -> Sent>,
    ) {
        self.pace.wait().await;
        let Event { subject: Subject { resource, key, .. }, reason, note, .. } = event;
        let (kind, namespace, name) = (resource.kind, key.namespace(), key.name());
        tracing::warn!(kind, namespace, name, %reason, note, "needs attention");
        let Some(send) = send else { return };
        let result = match async { send(event.request()?).await }.await {
            Err(error) if error.code() != Some(409) => {
                tracing::debug!(namespace, name, err = %error, "could not record an Event");
                "failed"
            }
            _ => "recorded",
        };
        EVENTS.with_label_values(&[result]).inc();
    }
}

impl Event {
    fn request(&self) -> Result<Request, Error> {
        let Self { subject: Subject { resource, key, uid }, action, reason, note } = self;
        // The name follows from the content, so a new leader repeats nothing that is still shown.
        let mut hasher = DefaultHasher::new();
        (uid, action, reason, note).hash(&mut hasher);
        let stem = key.name()[..key.name().floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let event = json!({
            "metadata": { "name": format!("{stem}.{:016x}", hasher.finish()) },
            "eventTime": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
            "type": "Warning",
            "action": action,
            "reason": reason.to_string(),
            "note": note,
            "reportingController": crate::NAME,
            "reportingInstance": sa_runtime::hostname(),
            "regarding": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": key.namespace(),
                "name": key.name(),
                "uid": **uid,
            },
        });
        Request::json(Method::POST, api::EVENTS.path(key.namespace()), &event)
    }
}
