//! Asks the API server for etcd's revision, over the connection that the watches use. No answer
//! means that the watches may be stalled, and a lower revision that etcd was restored.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{Client, Collection, Error, MetaOnly, client::Role};

const INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How long the server may go without an answer. It grows for a server that is merely slow.
const PATIENCE: Duration = Duration::from_secs(4);
const MOST_PATIENCE: Duration = Duration::from_secs(30);

/// `one_object` is listed each time, and need not exist.
pub async fn run(client: &Client, one_object: Collection) -> ! {
    let (link, urgent) = (client.link(), Client::over(client.stack.clone(), Role::Urgent));
    let api = urgent.api::<MetaOnly>(one_object.kind, &one_object.namespace);
    let (mut newest, mut patience, mut answered_in) = (None, PATIENCE, None);
    loop {
        let started = Instant::now();
        let mut cause = None;
        let ask = async {
            loop {
                match api.list(&one_object.params()).await.map_err(Error::from) {
                    Ok(list) => return list.metadata.resource_version?.parse::<u64>().ok(),
                    // These are about us, not about etcd. The caches and queues report them.
                    Err(error) if matches!(error.code(), Some(401 | 403 | 429)) => return None,
                    Err(error) => cause = Some(error.to_string()),
                }
                // A gateway can keep a watch open through a restore that takes less than our patience.
                if answered_in.take_if(|epoch| *epoch != link.epoch()).is_some() {
                    tracing::warn!(err = cause, "the API server is away; listing everything again");
                    link.reset();
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let Ok(revision) = timeout(patience, ask).await else {
            let is_silent = cause.is_none();
            if link.downtime().is_none() {
                let err = cause.unwrap_or_else(|| format!("no reply within {patience:?}"));
                tracing::warn!(err, "the API server does not answer from etcd; reconnecting");
            } else if is_silent {
                patience = (patience * 2).min(MOST_PATIENCE);
            }
            link.set_up(false);
            link.reset();
            continue;
        };
        if revision.is_some() && revision < newest {
            tracing::warn!("etcd has gone back in time; listing everything again");
            link.reset();
        }
        if link.downtime().is_some() {
            tracing::info!("the API server answers again");
            link.set_up(true);
        }
        (newest, answered_in) = (revision.or(newest), Some(link.epoch()));
        patience = (started.elapsed() * 2).clamp(PATIENCE, MOST_PATIENCE);
        let _ = timeout(INTERVAL, link.next_break()).await;
    }
}
