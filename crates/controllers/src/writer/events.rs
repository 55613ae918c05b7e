//! Warning Events: best effort, bounded, and off the path of any other write.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, api::PostParams, core::ObjectMeta};
use parking_lot::Mutex;
use sa_policy::{Reason, Uid};
use sa_runtime::{Client, Error, Key, Kind, Object, Throttle};
use tokio::sync::Notify;

use crate::metrics::EVENTS;

const MOST_PENDING: usize = 500;
/// The API server takes no longer one.
const LONGEST_NOTE: usize = 1024;
/// Each serves another namespace, so that a slow webhook in one does not silence the rest.
const SENDERS: usize = 4;
/// One namespace's flood leaves room for the others.
const MOST_PENDING_PER_NAMESPACE: usize = 25;

pub(crate) struct Subject {
    pub kind: Kind,
    pub key: Key,
    pub uid: Uid,
}

impl Subject {
    pub fn new<F>(kind: Kind, object: &Object<F>) -> Self {
        Self { kind, key: object.key.clone(), uid: object.uid.clone() }
    }
}

/// What was being done to the object: an Event's `action`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activity {
    Fill,
    Inspect,
    Update,
    Renew,
    Mark,
    Delete,
}

impl Activity {
    /// A dry run must not tell of these, since it has not done them.
    pub(super) fn has_changed_the_object(self) -> bool {
        matches!(self, Self::Renew | Self::Mark | Self::Delete)
    }
}

struct Event {
    subject: Subject,
    action: Activity,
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

    pub fn push(&self, subject: Subject, action: Activity, reason: Reason, note: String) {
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

    /// Logs each Event, and records it too if there is a client.
    pub async fn deliver(&self, client: Option<&Client>) -> ! {
        let (mut sending, mut busy) = (FuturesUnordered::new(), HashSet::new());
        loop {
            while busy.len() < SENDERS
                && let Some(event) = self.take_from_outside(&busy)
            {
                busy.insert(event.subject.key.namespace().to_owned());
                sending.push(async move {
                    self.record(&event, client).await;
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

    async fn record(&self, event: &Event, client: Option<&Client>) {
        self.pace.wait().await;
        let Event { subject: Subject { kind, key, .. }, reason, note, .. } = event;
        let (kind, namespace, name) = (kind.name, key.namespace(), key.name());
        tracing::warn!(kind, namespace, name, %reason, note, "needs attention");
        let Some(client) = client else { return };
        let api = Api::namespaced(client.kube(), namespace);
        let reply = api.create(&PostParams::default(), &event.build()).await.map_err(Error::from);
        let failure = reply.err().filter(|error| error.code() != Some(409));
        if let Some(error) = &failure {
            tracing::debug!(namespace, name, err = %error, "could not record an Event");
        }
        EVENTS.with_label_values(&[if failure.is_some() { "failed" } else { "recorded" }]).inc();
    }
}

impl Event {
    fn build(&self) -> v1::Event {
        let Self { subject: Subject { kind, key, uid }, action, reason, note } = self;
        let (action, some) = (format!("{action:?}"), |text: &str| Some(text.to_owned()));
        // The name follows from the content, so a new leader repeats nothing that is still shown.
        let hash = sa_runtime::hash(&(uid, &action, reason, note));
        let stem = key.name()[..key.name().floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let name = Some(format!("{stem}.{hash:016x}"));
        v1::Event {
            metadata: ObjectMeta { name, ..ObjectMeta::default() },
            event_time: Some(MicroTime(Timestamp::now())),
            type_: some("Warning"),
            action: Some(action),
            reason: Some(reason.to_string()),
            note: some(note),
            reporting_controller: some(crate::NAME),
            reporting_instance: Some(sa_runtime::hostname()),
            regarding: Some(ObjectReference {
                api_version: some(kind.version),
                kind: some(kind.name),
                namespace: some(key.namespace()),
                name: some(key.name()),
                uid: Some(uid.to_string()),
                ..ObjectReference::default()
            }),
            ..v1::Event::default()
        }
    }
}
