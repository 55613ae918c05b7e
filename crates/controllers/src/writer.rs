//! The only code that changes the cluster.
//!
//! Its client checks the lease last thing before each request. It sends every change with
//! preconditions, and accounts for what was done in the log and the metrics.

mod action;
mod events;
mod fights;

use std::fmt::Debug;

pub(crate) use action::Action;
use chrono::TimeDelta;
use events::Events;
pub(crate) use events::{Activity, Subject};
use fights::Fights;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        authentication::v1::{BoundObjectReference, TokenRequest},
        core::v1::ServiceAccount,
    },
};
use kube::{Api, Resource, api::PostParams};
use sa_cluster::{CaOwnership, api};
use sa_policy::{Reason, Uid};
use sa_runtime::{Client, Error, Key, Kind, MetaOnly, Object, Slim};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::RwLock;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Applied, at this resourceVersion.
    Done(Option<u64>),
    /// The object is no longer the version that the decision was made on.
    Stale,
}

pub(crate) struct Writer {
    /// `None` in a dry run, which therefore has no means to write.
    client: Option<Client>,
    /// Each write holds it shared, so holding it exclusively stops them all.
    gate: RwLock<()>,
    events: Events,
    /// Every write is noted here. A reconciler asks it before it prepares one.
    pub fights: Fights,
}

impl Writer {
    pub fn new(client: Option<Client>) -> Self {
        Action::export_zeroes();
        Self { client, gate: RwLock::new(()), events: Events::new(), fights: Fights::new() }
    }

    /// Succeeds too if someone else was quicker, or if the namespace is going away.
    pub async fn create<K>(
        &self,
        action: Action,
        key: &Key,
        namespace_uid: &Uid,
        mut object: K,
    ) -> Result<(), Error>
    where
        K: k8s_openapi::Resource
            + Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + Serialize
            + DeserializeOwned,
    {
        let Some(client) = self.client_for(action, key) else { return Ok(()) };
        object.meta_mut().name = Some(key.name().into());
        let api = Api::namespaced(client.kube(), key.namespace());
        match self.send(api.create(&PostParams::default(), &object)).await {
            Ok(_) => {
                action.record(key);
                let subject =
                    Subject { kind: Kind::of::<K>(), key: key.clone(), uid: Uid::default() };
                self.note_write(action, subject, namespace_uid, None);
            }
            Err(error) if error.status().is_some_and(|status| status.is_already_exists()) => {}
            Err(error) if error.is_namespace_gone(key.namespace()) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// `edited` is what gave `read`, with changes. Its UID and resourceVersion are the preconditions.
    pub async fn replace<F, T: Slim + Serialize>(
        &self,
        action: Action,
        kind: Kind,
        read: &Object<F>,
        edited: &T,
    ) -> Result<Outcome, Error> {
        let key = &read.key;
        let Some(client) = self.client_for(action, key) else {
            return Ok(Outcome::Done(None));
        };
        let mut rival = None;
        if matches!(action, Action::PublishCa | Action::UpdateSecret)
            && self.fights.is_on(action, key, &read.uid)
        {
            let managers = client.get::<CaOwnership>(kind, key).await?.map(|found| found.managers);
            rival = managers.into_iter().flatten().find(|manager| manager != crate::NAME);
        }
        let api = client.api(kind, key.namespace());
        let stored = match self.send(api.replace(key.name(), &Default::default(), edited)).await {
            Err(error) if is_stale(&error, kind, key) => return Ok(Outcome::Stale),
            reply => reply?,
        };
        self.note_write(action, Subject::new(kind, read), &read.uid, rival);
        let version = stored.metadata().version();
        if version == read.version {
            return Err(Error::Other(
                "the update changed nothing; is an admission webhook undoing it?".into(),
            ));
        }
        read.mark_outdated();
        action.record(key);
        Ok(Outcome::Done(version.number()))
    }

    pub async fn delete_token<F>(
        &self,
        secret: &Object<F>,
        reason: Reason,
    ) -> Result<Outcome, Error> {
        let (key, action) = (&secret.key, Action::DeleteToken(reason));
        let Some(client) = self.client_for(action, key) else { return Ok(Outcome::Done(None)) };
        let api = client.api::<MetaOnly>(api::SECRETS, key.namespace());
        match self.send(api.delete(key.name(), &secret.delete_params())).await {
            Err(error) if is_stale(&error, api::SECRETS, key) => return Ok(Outcome::Stale),
            Err(error) if error.is_unanswered() => {
                let (namespace, name) = (key.namespace(), key.name());
                tracing::info!(namespace, name, %reason, "got no reply to the deletion of a token Secret");
                return Err(error);
            }
            reply => drop(reply?),
        }
        secret.mark_outdated();
        action.record(key);
        self.note_write(action, Subject::new(api::SECRETS, secret), &secret.uid, None);
        Ok(Outcome::Done(None))
    }

    /// A token for the default audience, which dies with `secret`. A dry run gets an empty one.
    pub async fn request_token<F>(
        &self,
        account: &Key,
        secret: &Object<F>,
        lifetime: TimeDelta,
    ) -> Result<String, Error> {
        let Some(client) = &self.client else { return Ok(String::new()) };
        let (mut request, some) = (TokenRequest::default(), |text: &str| Some(text.into()));
        request.spec.expiration_seconds = Some(lifetime.num_seconds());
        request.spec.bound_object_ref = Some(BoundObjectReference {
            api_version: some(api::SECRETS.version),
            kind: some(api::SECRETS.name),
            name: some(secret.key.name()),
            uid: some(&secret.uid.to_string()),
        });
        let api = Api::<ServiceAccount>::namespaced(client.kube(), account.namespace());
        let params = PostParams::default();
        let reply = self.send(api.create_token_request(account.name(), &params, &request)).await?;
        Ok(reply.status.map_or_default(|status| status.token))
    }

    /// Tells the object's owner of a surprise, in an Event. It never waits, and may drop it.
    pub fn report(&self, subject: Subject, activity: Activity, reason: Reason, note: String) {
        if self.client.is_some() || !activity.has_changed_the_object() {
            self.events.push(subject, activity, reason, note);
        }
    }

    pub async fn send_events(&self) -> ! {
        self.events.deliver(self.client.as_ref()).await
    }

    /// Lets the writes under way finish. None starts until the guard is dropped.
    pub async fn stop(&self) -> impl Drop {
        self.gate.write().await
    }

    fn note_write(&self, action: Action, subject: Subject, uid: &Uid, rival: Option<String>) {
        if let Some(note) = self.fights.wrote(action, &subject.key, uid, rival) {
            self.report(subject, Activity::Update, Reason::WriteFight, note);
        }
    }

    fn client_for(&self, action: Action, key: &Key) -> Option<&Client> {
        if self.client.is_none() {
            action.rehearse(key);
        }
        self.client.as_ref()
    }

    async fn send<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let _under_way = self.gate.read().await;
        Ok(request.await?)
    }
}

fn is_stale(error: &Error, kind: Kind, key: &Key) -> bool {
    error.code() == Some(409) || error.proves_absent(kind, key)
}

impl Outcome {
    /// For a write that followed a live read: losing that race too is worth a backoff.
    pub fn or_retry(self) -> Result<(), Error> {
        (self != Self::Stale).ok_or(Error::Conflict)
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use sa_runtime::{Authority, ClientOptions, Source};

    use super::*;

    /// The reconcilers stop with the lease too, so only a pause in the middle of one gets this far.
    #[tokio::test]
    async fn a_write_is_sent_only_while_the_lease_is_held() {
        let (kubeconfig, server) = (Some("/dev/null".into()), Some("http://127.0.0.1:0".into()));
        let connection = Source { kubeconfig, server, ..Source::default() }.load().unwrap();
        let (client, authority) =
            (Client::new(&connection, ClientOptions::default()).unwrap(), Authority::none());
        let writer = Writer::new(Some(client.for_writes(authority.clone())));
        let (key, namespace) = (Key::new("n", "a"), Uid::default());
        let write =
            || writer.create(Action::CreateAccount, &key, &namespace, ServiceAccount::default());

        authority.grant_unlimited();
        assert_matches!(write().await, Err(Error::Unreachable { .. }));
        let decided = write();
        authority.revoke();
        assert_matches!(decided.await, Err(Error::NotLeader));
    }
}
