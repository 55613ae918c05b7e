//! Gives every active namespace a `default` ServiceAccount.

use prost::Message;
use sa_policy::namespace::needs_default_account;
use sa_runtime::{
    Draft, Error, Key,
    cache::Change,
    protobuf::Fields,
    queue::{Next, Queue},
};

use crate::{
    DefaultAccount, api,
    context::{Context, NAMESPACE_WORKERS, Reconciler},
    facts::{AccountFacts, NamespaceFacts},
    writer::Action,
};

#[derive(Message)]
struct Wire {
    #[prost(message, repeated, tag = 3)]
    image_pull_secrets: Vec<Reference>,
    #[prost(bool, optional, tag = 4)]
    automount_service_account_token: Option<bool>,
}

#[derive(Message)]
struct Reference {
    #[prost(string, tag = 1)]
    name: String,
}

pub(crate) struct DefaultAccounts<'a> {
    context: &'a Context,
    queue: Queue,
}

impl<'a> DefaultAccounts<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, queue: Queue::new("serviceaccount", NAMESPACE_WORKERS, &context.retries) }
    }

    pub fn on_namespace(&self, change: &Change<'_, NamespaceFacts>) {
        if let Change::Stored { after, seen, .. } = change {
            self.consider(Key::new(after.key.name(), api::DEFAULT_ACCOUNT), *seen);
        }
    }

    pub fn on_account(&self, change: &Change<'_, AccountFacts>) {
        match change {
            Change::Removed { before, seen, .. } if before.key.name() == api::DEFAULT_ACCOUNT => {
                self.consider(before.key.clone(), *seen);
            }
            Change::Relisted => self.resync(),
            _ => {}
        }
    }
}

impl Reconciler for DefaultAccounts<'_> {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn ready(&self) {
        self.context.caches.accounts.synced().await;
    }

    fn keys(&self) -> Vec<Key> {
        self.context.caches.in_each_namespace(api::DEFAULT_ACCOUNT)
    }

    fn is_due(&self, key: &Key) -> bool {
        let caches = &self.context.caches;
        needs_default_account(caches.namespace_of(key), caches.accounts.get(key).is_some())
    }

    async fn reconcile(&self, key: Key) -> Result<Next, Error> {
        let Context { writer, caches, .. } = self.context;
        if self.is_due(&key) {
            let namespace = caches.namespace_uid(&key);
            if let Some(pause) = writer.fights.pause(Action::CreateAccount, &key, &namespace) {
                return Ok(Next::After(pause));
            }
            let DefaultAccount { automount, image_pull_secrets } =
                &self.context.settings.default_account;
            let references = image_pull_secrets.iter().map(|name| Reference { name: name.clone() });
            let wire = Wire {
                image_pull_secrets: references.collect(),
                automount_service_account_token: *automount,
            };
            let account = Draft::new(key.name(), Fields::of(&wire));
            writer.create(Action::CreateAccount, api::ACCOUNTS, &key, &namespace, &account).await?;
        }
        Ok(Next::Done)
    }
}
