//! The only code that changes the cluster.
//!
//! It checks the lease last thing before each request, sends every change with preconditions, and
//! accounts for what was done in the log and the metrics.

mod action;
mod events;
mod fights;

use std::convert::Infallible;

pub(crate) use action::Action;
use bytes::Bytes;
use events::Events;
pub(crate) use events::Subject;
use fights::Fights;
pub use fights::ca_writer;
use sa_policy::{Reason, Uid};
use sa_runtime::{
    Draft, Error, Key, Resource,
    client::{Client, Method, Request},
    lease::Authority,
    object::{Meta, Object},
    protobuf,
};
use serde_json::json;
use tokio::sync::RwLock;

use crate::api;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Applied, at this resourceVersion.
    Done(Option<u64>),
    /// The object is no longer the version that the decision was made on.
    Stale,
}

pub(crate) struct Writer {
    client: Client,
    authority: Authority,
    dry_run: bool,
    /// Each write holds it shared, so holding it exclusively stops them all.
    gate: RwLock<()>,
    events: Events,
    /// Every write is noted here. A reconciler asks it before it prepares one.
    pub fights: Fights,
}

impl Writer {
    pub fn new(client: Client, authority: Authority, dry_run: bool) -> Self {
        Action::export_zeroes();
        Self {
            client,
            authority,
            dry_run,
            gate: RwLock::new(()),
            events: Events::new(),
            fights: Fights::new(),
        }
    }

    /// Succeeds too if someone else was quicker, or if the namespace is going away.
    pub async fn create(
        &self,
        action: Action,
        resource: Resource,
        key: &Key,
        namespace_uid: &Uid,
        object: &Draft,
    ) -> Result<(), Error> {
        if self.rehearses(action, key) {
            return Ok(());
        }
        match self.send(Request::create(resource, key, object)).await {
            Ok(_) => {
                action.record(key);
                let subject = Subject { resource, key: key.clone(), uid: Uid::default() };
                self.note_write(action, subject, namespace_uid, &[]);
            }
            Err(error) if error.status().is_some_and(|status| status.reason == "AlreadyExists") => {
            }
            Err(error) if error.is_namespace_gone(key.namespace()) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// `edited` is `stored`, which gave `read`, with changes. Its UID and resourceVersion are the preconditions.
    pub async fn replace<F>(
        &self,
        action: Action,
        resource: Resource,
        (read, stored): (&Object<F>, &[u8]),
        edited: &Draft,
    ) -> Result<Outcome, Error> {
        if self.rehearses(action, &read.key) {
            return Ok(Outcome::Done(None));
        }
        let request = Request::replace(resource, &read.key, edited);
        let Some(reply) = self.send_conditional(request, resource, &read.key).await? else {
            return Ok(Outcome::Stale);
        };
        let version = Meta::of(&protobuf::unwrap(reply)?)?.resource_version;
        self.note_write(action, Subject::new(resource, read), &read.uid, stored);
        if *version == *read.version {
            return Err(Error::Other(
                "the update changed nothing; is an admission webhook undoing it?".into(),
            ));
        }
        read.mark_outdated();
        action.record(&read.key);
        Ok(Outcome::Done(version.parse().ok()))
    }

    pub async fn delete_token<F>(
        &self,
        secret: &Object<F>,
        reason: Reason,
    ) -> Result<Outcome, Error> {
        let key = &secret.key;
        if self.rehearses(Action::DeleteToken(reason), key) {
            return Ok(Outcome::Done(None));
        }
        let options =
            json!({ "preconditions": { "uid": *secret.uid, "resourceVersion": *secret.version } });
        let request = Request::json(Method::DELETE, api::SECRETS.object_path(key), &options)?;
        let reply = self.send_conditional(request, api::SECRETS, key).await.inspect_err(|error| {
            if matches!(error, Error::Unreachable { .. }) {
                let (namespace, name) = (key.namespace(), key.name());
                tracing::info!(namespace, name, %reason, "got no reply to the deletion of a token Secret");
            }
        })?;
        if reply.is_none() {
            return Ok(Outcome::Stale);
        }
        secret.mark_outdated();
        Action::DeleteToken(reason).record(key);
        let subject = Subject::new(api::SECRETS, secret);
        self.note_write(Action::DeleteToken(reason), subject, &secret.uid, &[]);
        Ok(Outcome::Done(None))
    }

    /// Tells the object's owner of a surprise, in an Event. It never waits, and may drop it.
    pub fn report(&self, subject: Subject, action: &'static str, reason: Reason, note: String) {
        // These would tell of something that a dry run has not done.
        if !(self.dry_run && ["Delete", "Mark", "Renew"].contains(&action)) {
            self.events.push(subject, action, reason, note);
        }
    }

    pub async fn send_events(&self) -> Infallible {
        self.events.deliver((!self.dry_run).then_some(|request| self.send(request))).await
    }

    /// Lets the writes under way finish. None starts until the guard is dropped.
    pub async fn stop(&self) -> impl Drop {
        self.gate.write().await
    }

    fn note_write(&self, action: Action, subject: Subject, uid: &Uid, replaced: &[u8]) {
        let is_about_ca = matches!(action, Action::PublishCa | Action::UpdateSecret);
        let rival = || ca_writer(replaced).filter(|_| is_about_ca);
        if let Some(note) = self.fights.wrote(action, &subject.key, uid, rival) {
            self.report(subject, "Update", Reason::WriteFight, note);
        }
    }

    fn rehearses(&self, action: Action, key: &Key) -> bool {
        if self.dry_run {
            action.rehearse(key);
        }
        self.dry_run
    }

    /// `None` if the preconditions no longer hold.
    async fn send_conditional(
        &self,
        request: Request,
        resource: Resource,
        key: &Key,
    ) -> Result<Option<Bytes>, Error> {
        match self.send(request).await {
            Err(error) if error.code() == Some(409) || error.proves_absent(resource, key) => {
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }

    async fn send(&self, request: Request) -> Result<Bytes, Error> {
        let (link, authority) = (self.client.link().clone(), self.authority.clone());
        let (decided_in, dry_run) = (link.epoch(), self.dry_run);
        let request = request.metadata_only().only_if(move || {
            if dry_run || !authority.is_held() {
                return Err(Error::NotLeader);
            }
            (link.epoch() == decided_in).then_some(()).ok_or(Error::Interrupted)
        });
        let turn = self.client.turn().await;
        let _under_way = self.gate.read().await;
        turn.call(request).await
    }
}

impl Outcome {
    /// For a write that followed a live read: losing that race too is worth a backoff.
    pub fn or_retry(self) -> Result<(), Error> {
        match self {
            Self::Done(_) => Ok(()),
            Self::Stale => Err(Error::Conflict),
        }
    }
}

#[cfg(test)]
mod tests {
    use sa_runtime::connection::Source;

    use super::*;

    /// The reconcilers stop with the lease too, so only a pause in the middle of one gets this far.
    #[tokio::test]
    async fn a_write_is_sent_only_while_the_lease_is_held() {
        let (file, authority) = (tempfile::NamedTempFile::new().unwrap(), Authority::none());
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
            "clusters": [{ "name": "c", "cluster": { "server": "https://127.0.0.1:0", "insecure-skip-tls-verify": true } }],
        });
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let source = Source { kubeconfig: Some(file.path().into()), ..Source::default() };
        let client = Client::new(&source.load().unwrap(), "test", None).unwrap();
        let (writer, key) = (Writer::new(client, authority.clone(), false), Key::new("n", "a"));
        let account = Draft::new(key.name(), Default::default());
        let namespace = Uid::default();
        let write =
            || writer.create(Action::CreateAccount, api::ACCOUNTS, &key, &namespace, &account);

        authority.grant_unlimited();
        assert!(matches!(write().await, Err(Error::Unreachable { .. })));
        let decided = write();
        authority.revoke();
        assert!(matches!(decided.await, Err(Error::NotLeader)));
    }
}
