//! Which CA bundle is published: the given one, unless it would replace one that verifies the API
//! server with one that does not. Every Pod in the cluster would then fail to reach the server.

use std::{collections::HashMap, sync::Arc, time::Duration};

use sa_cluster::{ConfigMap, Secret, api};
use sa_jwt::CaBundle;
use sa_runtime::{AnyCache, Connection, Error, Key, Throttle};
use tokio::{sync::watch, time::sleep};

use crate::{
    Context, ROOT_CA, TOKENS,
    metrics::{CA_HELD, PLAIN},
};

/// A held bundle becomes right when the server changes its certificate.
const RECHECK_HELD: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

type Bundle = Option<Arc<CaBundle>>;

pub(crate) struct CaGate {
    given: watch::Receiver<Bundle>,
    server: Connection,
    /// `None` until the first bundle has been judged.
    in_use: watch::Sender<Option<Bundle>>,
}

enum Verdict {
    Publish,
    /// The bundle to go on with. Without one, every object keeps what it has.
    Hold(Bundle),
}

impl CaGate {
    pub fn new(given: watch::Receiver<Bundle>, server: Connection) -> Self {
        Self { given, server, in_use: watch::Sender::new(None) }
    }

    pub fn in_use(&self) -> Bundle {
        self.in_use.borrow().clone().flatten()
    }

    pub async fn decided(&self) {
        let _ = self.in_use.subscribe().wait_for(Option::is_some).await;
    }

    /// Judges each given bundle, and calls `on_change` when another comes into use.
    pub async fn run(&self, context: &Context, on_change: impl Fn()) -> ! {
        let (mut given, held) = (self.given.clone(), CA_HELD.with_label_values(PLAIN));
        let complaints = Throttle::new(Duration::from_secs(30), 1);
        loop {
            let is_held = held.get() == 1;
            let candidate = given.borrow_and_update().clone();
            let (bundle, recheck) = match self.judge(context, candidate.as_deref(), is_held).await {
                Ok(Verdict::Publish) => (candidate, false),
                Ok(Verdict::Hold(bundle)) => (bundle, true),
                Err(error) => {
                    if complaints.allows() {
                        tracing::warn!(err = %error, "cannot test the CA against the API server; retrying");
                    }
                    sleep(RETRY).await;
                    continue;
                }
            };
            if recheck && !is_held {
                tracing::error!(
                    "holding back the CA: it does not verify the API server, and the published \
                     one does; put both in the file, or set --allow-unverified-root-ca"
                );
            }
            held.set(recheck.into());
            if self.in_use.send_replace(Some(bundle.clone())) != Some(bundle) {
                on_change();
            }
            tokio::select! {
                Ok(()) = given.changed() => {}
                () = sleep(RECHECK_HELD), if recheck => {}
                else => std::future::pending().await,
            }
        }
    }

    async fn judge(
        &self,
        context: &Context,
        given: Option<&CaBundle>,
        is_held: bool,
    ) -> Result<Verdict, Error> {
        if given.is_none() || context.settings.allow_unverified_ca || self.verifies(given).await? {
            return Ok(Verdict::Publish);
        }
        // What is held stays held, even if the server's own certificate goes bad.
        if is_held || self.verifies(self.in_use().as_deref()).await? {
            return Ok(Verdict::Hold(self.in_use()));
        }
        // Tenants can edit their own copies, so only kube-system's is ever handed on.
        let key = Key::new("kube-system", api::ROOT_CA);
        if context.settings.controllers.has(&ROOT_CA)
            && let Some(stored) = context.client.get::<ConfigMap>(api::CONFIG_MAPS, &key).await?
        {
            let published = stored.data.get("ca.crt").map(|ca| CaBundle::parse(ca.as_bytes()));
            let published = published.and_then(Result::ok).map(Arc::new);
            let works = self.verifies(published.as_deref()).await?;
            return Ok(if works { Verdict::Hold(published) } else { Verdict::Publish });
        }
        let works = self.in_use().is_none()
            && self.verifies(commonest_in_secrets(context).await?.as_ref()).await?;
        Ok(if works { Verdict::Hold(None) } else { Verdict::Publish })
    }

    async fn verifies(&self, bundle: Option<&CaBundle>) -> Result<bool, Error> {
        match bundle {
            Some(bundle) => self.server.is_verified_by(bundle.certificates()).await,
            None => Ok(false),
        }
    }
}

async fn commonest_in_secrets(context: &Context) -> Result<Option<CaBundle>, Error> {
    if !context.settings.controllers.has(&TOKENS) {
        return Ok(None);
    }
    context.caches.secrets.synced().await;
    let mut holders = HashMap::new();
    for secret in context.caches.secrets.snapshot() {
        if let Some(ca) = secret.facts.secret.ca {
            holders.entry(ca.0).or_insert((0, secret.key.clone())).0 += 1;
        }
    }
    let Some((_, key)) = holders.into_values().max() else { return Ok(None) };
    let stored = context.client.get::<Secret>(api::SECRETS, &key).await?;
    Ok(stored.and_then(|stored| CaBundle::parse(stored.value("ca.crt")).ok()))
}
