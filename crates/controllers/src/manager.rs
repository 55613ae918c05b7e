//! Wires caches to reconcilers, and starts and stops the reconcilers with the lease.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use sa_jwt::CaBundle;
use sa_runtime::{
    Collection, Key, cache::Change, client::Client, connection::Connection, health::Checks,
    heartbeat, lease::Authority, queue::RetryBudget,
};
use tokio::{sync::watch, time::timeout};

use crate::{
    Controller, Settings, api,
    ca_gate::CaGate,
    cleaner::Cleaner,
    context::{Caches, Context, Reconciler},
    default_account::DefaultAccounts,
    inventory::Inventory,
    keyring::{Keyring, Signer},
    references::References,
    root_ca::RootCa,
    signing::KeySource,
    tokens::Tokens,
    tracking::Tracking,
    writer::Writer,
};

/// How long writes under way may take to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const KEYS_TIMEOUT: Duration = Duration::from_secs(1);

/// The key and the CA, as they are reloaded.
pub struct Credentials {
    pub key: Option<KeySource>,
    pub ca: watch::Receiver<Option<Arc<CaBundle>>>,
    /// The server that a CA is tested against.
    pub server: Connection,
}

pub struct Manager {
    context: Context,
    keyring: Keyring,
    key: Option<KeySource>,
}

#[derive(Clone, Copy)]
enum Watched {
    Namespaces,
    Accounts,
    Secrets,
    RootCas,
    Tracking,
}

struct Reconcilers<'a> {
    accounts: DefaultAccounts<'a>,
    tokens: &'a Tokens<'a>,
    inventory: Inventory<'a>,
    references: References<'a>,
    tracking: Tracking<'a>,
    cleaner: Cleaner<'a>,
    root_ca: RootCa<'a>,
}

type Task<'a> = LocalBoxFuture<'a, Infallible>;

impl Manager {
    pub fn new(
        settings: Settings,
        client: Client,
        authority: Authority,
        credentials: Credentials,
    ) -> Self {
        let context = Context {
            writer: Writer::new(client.clone(), authority.clone(), settings.dry_run),
            settings,
            authority,
            client,
            caches: Arc::new(Caches::new()),
            ca: CaGate::new(credentials.ca, credentials.server),
            retries: RetryBudget::default(),
        };
        Self { context, keyring: Keyring::new(), key: credentials.key }
    }

    /// What signs, as that changes.
    pub fn signer(&self) -> watch::Receiver<Signer> {
        self.keyring.signer.subscribe()
    }

    /// A standby is ready too, or a rollout would stall.
    pub fn add_readiness_checks(&self, checks: &mut Checks) {
        for (name, watched) in self.watched() {
            let caches = self.context.caches.clone();
            checks.add(name, move || match watched {
                Watched::Namespaces => caches.namespaces.readiness(),
                Watched::Accounts => caches.accounts.readiness(),
                Watched::Secrets => caches.secrets.readiness(),
                Watched::RootCas => caches.root_cas.readiness(),
                Watched::Tracking => caches.tracking.readiness(),
            });
        }
    }

    /// Runs until `stop` ends. No write starts after it returns.
    pub async fn run(&self, stop: impl Future<Output = ()>) {
        let context = &self.context;
        let tokens = &Tokens::new(context, &self.keyring);
        let all = Reconcilers {
            accounts: DefaultAccounts::new(context),
            tokens,
            inventory: Inventory::new(context, tokens),
            references: References::new(context),
            tracking: Tracking::new(context),
            cleaner: Cleaner::new(context),
            root_ca: RootCa::new(context),
        };
        let mut tasks = vec![self.lead(&all).boxed_local(), self.follow_ca(&all).boxed_local()];
        tasks.push(heartbeat::run(&context.client, self.cheapest_list()).boxed_local());
        tasks.extend(self.watched().map(|(name, watched)| self.mirror(name, watched, &all)));
        if context.settings.controllers.has(Controller::Tokens) {
            tasks.push(all.inventory.follow_keys().boxed_local());
        }
        if let Some(key) = self.key.clone() {
            tasks
                .push(self.keyring.run(&context.client, key, || all.tokens.resync()).boxed_local());
        }
        let drained = async {
            stop.await;
            timeout(DRAIN_TIMEOUT, context.writer.stop()).await
        };
        tokio::select! {
            never = together(tasks) => match never {},
            _ = drained => {}
        }
    }

    /// The caches that the enabled controllers need.
    fn watched(&self) -> impl Iterator<Item = (&'static str, Watched)> {
        use Controller::*;
        let users: [(_, _, &[Controller]); 5] = [
            ("namespaces", Watched::Namespaces, &[DefaultAccounts, RootCa]),
            ("serviceaccounts", Watched::Accounts, &[DefaultAccounts, Tokens, Cleaner]),
            ("token-secrets", Watched::Secrets, &[Tokens, Cleaner]),
            ("root-ca-configmaps", Watched::RootCas, &[RootCa]),
            ("tracking-configmap", Watched::Tracking, &[Tracking]),
        ];
        let enabled = &self.context.settings.controllers;
        users
            .into_iter()
            .filter(|(.., users)| enabled.has_any(users))
            .map(|(name, watched, _)| (name, watched))
    }

    /// One object of a kind that the enabled controllers may list.
    fn cheapest_list(&self) -> Collection {
        match self.watched().next() {
            Some((_, Watched::Namespaces)) => api::NAMESPACES.only(&Key::new("", "kube-system")),
            Some((_, Watched::Accounts)) => {
                api::ACCOUNTS.only(&Key::new("kube-system", api::DEFAULT_ACCOUNT))
            }
            _ => api::CONFIG_MAPS.only(&api::tracking_key()),
        }
    }

    fn mirror<'a>(
        &'a self,
        name: &'static str,
        watched: Watched,
        all: &'a Reconcilers<'a>,
    ) -> Task<'a> {
        let Context { caches, client, .. } = &self.context;
        match watched {
            Watched::Namespaces => Box::pin(caches.namespaces.mirror(name, client, |change| {
                all.accounts.on_namespace(&change);
                all.root_ca.on_namespace(&change);
            })),
            Watched::Accounts => Box::pin(caches.accounts.mirror(name, client, |change| {
                all.accounts.on_account(&change);
                all.tokens.on_account(&change);
                all.references.on_account(&change);
                all.inventory.on_account(&change);
            })),
            Watched::Secrets => Box::pin(async move {
                // Signatures are checked as tokens arrive, so the keys come first if they can.
                let _ = timeout(KEYS_TIMEOUT, caches.verifier.refresh(client)).await;
                let on_change = |change: Change<'_, _>| {
                    all.tokens.on_secret(&change);
                    all.references.on_secret(&change);
                    all.inventory.on_secret(&change);
                };
                caches.secrets.mirror(name, client, on_change).await
            }),
            Watched::RootCas => Box::pin(
                caches.root_cas.mirror(name, client, |change| all.root_ca.on_config_map(&change)),
            ),
            Watched::Tracking => Box::pin(
                caches.tracking.mirror(name, client, |change| all.tracking.on_config_map(&change)),
            ),
        }
    }

    async fn lead(&self, all: &Reconcilers<'_>) -> Infallible {
        let enabled = &self.context.settings.controllers;
        loop {
            self.context.authority.gained().await;
            tracing::info!(controllers = enabled.names(), "leading");
            let work = [
                (Controller::DefaultAccounts, all.accounts.run().boxed_local()),
                (Controller::Tokens, all.tokens.run().boxed_local()),
                (Controller::Tokens, all.references.run().boxed_local()),
                (Controller::Tokens, all.inventory.run().boxed_local()),
                (Controller::Tracking, all.tracking.run().boxed_local()),
                (Controller::Cleaner, all.cleaner.run().boxed_local()),
                (Controller::RootCa, all.root_ca.run().boxed_local()),
            ];
            let work = work
                .into_iter()
                .filter(|(controller, _)| enabled.has(*controller))
                .map(|(_, work)| work);
            // Dropping the work also cancels any request that has not gone out yet.
            tokio::select! {
                biased;
                () = self.context.authority.lost() => {}
                never = together(work.chain([self.context.writer.send_events().boxed_local()])) => match never {},
            }
            tracing::warn!("lost the lease; standing by");
            self.context.client.link().interrupt();
            all.tokens.forget_waits();
            all.cleaner.abandon_pass();
        }
    }

    async fn follow_ca(&self, all: &Reconcilers<'_>) -> Infallible {
        let on_change = || {
            self.context.writer.fights.forget();
            all.root_ca.resync();
            all.tokens.resync();
        };
        self.context.ca.run(&self.context, on_change).await
    }
}

/// Each task has a waker of its own, so one's progress does not poll the others.
async fn together<'a>(tasks: impl IntoIterator<Item = Task<'a>>) -> Infallible {
    match FuturesUnordered::from_iter(tasks).next().await {
        Some(never) => never,
        None => std::future::pending().await,
    }
}
