//! Gives every active namespace a `default` ServiceAccount.

use sa_policy::namespace::needs_default_account;
use sa_runtime::{
    Error, Key,
    cache::Change,
    queue::{Next, Queue},
};
use serde_json::json;

use crate::{
    DefaultAccount, api,
    context::{Context, Reconciler},
    facts::{AccountFacts, NamespaceFacts},
    writer::Action,
};

pub(crate) struct DefaultAccounts<'a> {
    context: &'a Context,
    queue: Queue,
}

impl<'a> DefaultAccounts<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, queue: Queue::new("serviceaccount", 16, &context.retries) }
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
        if self.is_due(&key) {
            let DefaultAccount { automount, image_pull_secrets } =
                &self.context.settings.default_account;
            let pull_secrets =
                Vec::from_iter(image_pull_secrets.iter().map(|name| json!({ "name": name })));
            let account = json!({ "automountServiceAccountToken": automount, "imagePullSecrets": pull_secrets });
            self.context.writer.create(Action::CreateAccount, api::ACCOUNTS, &key, account).await?;
        }
        Ok(Next::Done)
    }
}
