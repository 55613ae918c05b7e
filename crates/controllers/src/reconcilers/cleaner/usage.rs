//! Live evidence of which tokens a namespace uses. Pods and workloads are read, never watched.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::try_join;
use parking_lot::Mutex;
use sa_cluster::{AccountFacts, ServiceAccount, api, pod_spec};
use sa_policy::Account;
use sa_runtime::{Client, Epoch, Error, Facts, Key, Slim};
use tokio::{sync::OnceCell, time::Instant};

use crate::Context;

/// No precondition can see a new Pod, so this bounds how old a reading may be when it is acted on.
const SHELF_LIFE: Duration = Duration::from_secs(5);

pub(crate) struct Usage {
    /// Only those that list a Secret.
    pub accounts: HashMap<Key, Account>,
    pub referenced: pod_spec::Holders,
}

impl Usage {
    async fn read(context: &Context, namespace: &str) -> Result<Self, Error> {
        let client = &context.client;
        let is_possible = |key: &Key| key.name().len() <= sa_jwt::LONGEST_NAME;
        let [pods, workloads @ ..] =
            api::POD_SPEC_HOLDERS.map(|holder| holder.all().within(namespace));
        let (accounts, mut referenced) = try_join(
            accounts(client, namespace),
            pod_spec::holders(client, &workloads, is_possible),
        )
        .await?;
        // Last, so that no slow list of another kind ages the evidence that matters most.
        referenced.extend(pod_spec::holders(client, &[pods], is_possible).await?);
        Ok(Self { accounts, referenced })
    }
}

async fn accounts(client: &Client, namespace: &str) -> Result<HashMap<Key, Account>, Error> {
    let mut accounts = HashMap::new();
    let keep = |stored: ServiceAccount| {
        if !stored.secrets.is_empty() {
            accounts.insert(stored.metadata().key(), AccountFacts::of(&stored).0);
        }
    };
    client.list(&api::ACCOUNTS.all().within(namespace), keep).await?;
    Ok(accounts)
}

type Reading = OnceCell<(Instant, Result<Arc<Usage>, Error>)>;

/// Shares one reading, or one failure, among the candidates of a namespace while it is fresh.
#[derive(Default)]
pub(super) struct Readings(Mutex<HashMap<(String, Epoch), Arc<Reading>>>);

impl Readings {
    pub async fn of(&self, context: &Context, namespace: &str) -> Result<Arc<Usage>, Error> {
        let reading = {
            let mut readings = self.0.lock();
            readings.retain(|_, reading| {
                reading.get().is_none_or(|(taken, _)| taken.elapsed() < SHELF_LIFE)
            });
            readings.entry((namespace.into(), context.client.link().epoch())).or_default().clone()
        };
        let read = || async {
            let usage = Usage::read(context, namespace).await.map(Arc::new);
            (Instant::now(), usage)
        };
        reading.get_or_init(read).await.1.clone()
    }

    pub fn clear(&self) {
        *self.0.lock() = HashMap::new();
    }
}
