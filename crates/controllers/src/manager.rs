//! Starts the enabled controllers, and runs their workers while the lease is held.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use sa_cluster::KeySource;
use sa_jwt::CaBundle;
use sa_runtime::{Authority, Checks, Client, Collection, Connection, RetryBudget, heartbeat};
use tokio::{sync::watch, time::timeout};

use crate::{
    AnyWorker, Caches, Context, RENEWAL, Settings, Setup, SigningState, TOKENS, ca_gate::CaGate,
    inventory, keyring::Keyring, worker::Task, writer::Writer,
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

pub struct Manager(Setup);

impl Manager {
    pub fn new(
        settings: Settings,
        client: Client,
        authority: Authority,
        credentials: Credentials,
    ) -> Self {
        let context = Arc::new(Context {
            writer: Writer::new((!settings.dry_run).then(|| client.for_writes(authority.clone()))),
            settings,
            authority,
            client,
            caches: Caches::new(),
            ca: CaGate::new(credentials.ca, credentials.server),
            keyring: Keyring::new(credentials.key),
            retries: RetryBudget::default(),
        });
        let mut setup = Setup { context: context.clone(), workers: Vec::new(), tasks: Vec::new() };
        context.settings.controllers.0.iter().for_each(|controller| (controller.start)(&mut setup));
        if !context.settings.controllers.has(&TOKENS) && context.settings.controllers.has(&RENEWAL)
        {
            inventory::start(&mut setup, None);
        }
        context.caches.index_secrets();
        Self(setup)
    }

    pub fn signing_state(&self) -> watch::Receiver<SigningState> {
        self.0.context.keyring.state.subscribe()
    }

    /// A standby is ready too, or a rollout would stall.
    pub fn add_readiness_checks(&self, checks: &mut Checks) {
        for cache in self.0.context.caches.in_use() {
            checks.add(cache.name(), move || cache.readiness());
        }
        let context = self.0.context.clone();
        checks.add("signing-key", move || context.keyring.readiness());
    }

    /// A list of at most one object, which the enabled controllers are allowed.
    pub fn cheapest_list(&self) -> Option<Collection> {
        self.0.context.caches.in_use().first().map(|cache| cache.sample())
    }

    /// Runs until `stop` ends. No write starts after it returns.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let (sample, Setup { context, workers, tasks }) = (self.cheapest_list(), self.0);
        let (Context { client, writer, .. }, caches) = (&*context, context.caches.in_use());
        let on_new_ca = || {
            writer.fights.forget();
            workers.iter().for_each(|worker| worker.resync());
        };
        let follow = async {
            // Signatures are checked as tokens arrive, so the keys come first if they can.
            if [&TOKENS, &RENEWAL].iter().any(|it| context.settings.controllers.has(it)) {
                let _ = timeout(KEYS_TIMEOUT, context.caches.verifier.refresh(client)).await;
            }
            let heartbeat = sample.map(|sample| heartbeat::run(client, sample).boxed_local());
            together(caches.iter().map(|cache| cache.follow(client) as Task<'_>).chain(heartbeat))
                .await
        };
        let own = [
            follow.boxed_local(),
            lead(&context, &workers).boxed_local(),
            context.ca.run(&context, on_new_ca).boxed_local(),
        ];
        let drained = async {
            stop.await;
            timeout(DRAIN_TIMEOUT, writer.stop()).await
        };
        tokio::select! {
            never = together(own.into_iter().chain(tasks.into_iter().map(|task| task as Task<'_>))) => match never {},
            _ = drained => {}
        }
    }
}

async fn lead(context: &Context, workers: &[Arc<dyn AnyWorker>]) -> ! {
    loop {
        context.authority.gained().await;
        let controllers = context.settings.controllers.to_string().replace(' ', "");
        tracing::info!(controllers, "leading");
        let events = context.writer.send_events().boxed_local();
        let work = workers.iter().map(|worker| worker.lead()).chain([events]);
        // Dropping the work also cancels any request that has not gone out yet.
        tokio::select! {
            biased;
            () = context.authority.lost() => {}
            never = together(work) => match never {},
        }
        tracing::warn!("lost the lease; standing by");
        context.client.link().interrupt();
        workers.iter().for_each(|worker| worker.stopped());
    }
}

/// Each task has a waker of its own, so one's progress does not poll the others.
async fn together<'a>(tasks: impl IntoIterator<Item = Task<'a>>) -> ! {
    match FuturesUnordered::from_iter(tasks).next().await {
        Some(never) => never,
        None => std::future::pending().await,
    }
}
