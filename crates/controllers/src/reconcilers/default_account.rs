//! Gives every active namespace a `default` ServiceAccount.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{LocalObjectReference, ServiceAccount};
use sa_cluster::api;
use sa_policy::namespace::needs_default_account;
use sa_runtime::{Error, Key, Next};

use crate::{
    Action, Context, DefaultAccount, Descriptor, Reconciler, Rule, Setup, Worker,
    worker::NAMESPACE_WORKERS,
};

pub const DEFAULT_ACCOUNTS: Descriptor = Descriptor {
    name: "serviceaccount-controller",
    aliases: &["serviceaccount"],
    on_by_default: true,
    upstream: true,
    permissions: &[
        Rule::All("list watch", api::NAMESPACES),
        Rule::All("list watch create", api::ACCOUNTS),
    ],
    start,
};

struct DefaultAccounts(Arc<Context>);

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    setup
        .add("serviceaccount", NAMESPACE_WORKERS, DefaultAccounts(context.clone()))
        .watch(&context.caches.namespaces, |it| Some(Key::new(it.key.name(), api::DEFAULT_ACCOUNT)))
        .watch(&context.caches.accounts, |it| {
            (it.key.name() == api::DEFAULT_ACCOUNT).then(|| it.key.clone())
        });
}

impl Reconciler for DefaultAccounts {
    fn is_due(&self, key: &Key) -> bool {
        let caches = &self.0.caches;
        needs_default_account(caches.namespace_of(key), caches.accounts.get(key).is_some())
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let Context { writer, caches, settings, .. } = &*worker.context;
        let namespace = caches.namespace_uid(&key);
        if !worker.is_due(&key) {
            return Ok(Next::Done);
        } else if let Some(pause) = writer.fights.pause(Action::CreateAccount, &key, &namespace) {
            return Ok(Next::After(pause));
        }
        let DefaultAccount { automount, image_pull_secrets } = settings.default_account.clone();
        let references = image_pull_secrets.into_iter().map(|name| LocalObjectReference { name });
        let account = ServiceAccount {
            automount_service_account_token: automount,
            image_pull_secrets: Some(references.collect()),
            ..ServiceAccount::default()
        };
        writer.create(Action::CreateAccount, &key, &namespace, account).await?;
        Ok(Next::Done)
    }
}
