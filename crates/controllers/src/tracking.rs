//! Keeps the ConfigMap that says since when legacy token use has been tracked.
//!
//! kube-apiserver does this too, but recreates it at most once in 30 minutes.

use sa_policy::tracking::{Verdict, decide};
use sa_runtime::{
    Draft, Error, Key,
    cache::Change,
    protobuf::Fields,
    queue::{Next, Queue},
};

use crate::{
    api,
    context::{Context, Reconciler},
    facts::TrackingFacts,
    writer::Action,
};

pub(crate) struct Tracking<'a> {
    context: &'a Context,
    queue: Queue,
}

impl<'a> Tracking<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, queue: Queue::new("legacy_token_tracking_controller", 1, &context.retries) }
    }

    pub fn on_config_map(&self, _: &Change<'_, TrackingFacts>) {
        self.resync();
    }
}

impl Reconciler for Tracking<'_> {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn ready(&self) {
        self.context.caches.tracking.synced().await;
    }

    fn keys(&self) -> Vec<Key> {
        vec![api::tracking_key()]
    }

    fn is_due(&self, key: &Key) -> bool {
        decide(self.context.caches.tracking.get(key).map(|cached| cached.facts.0)) != Verdict::Leave
    }

    async fn reconcile(&self, key: Key) -> Result<Next, Error> {
        let Context { writer, caches, client, .. } = self.context;
        let uid = caches.tracking.get(&key).map(|cached| cached.uid.clone()).unwrap_or_default();
        if !self.is_due(&key) {
            return Ok(Next::Done);
        } else if let Some(pause) = writer.fights.pause(Action::StartTracking, &key, &uid) {
            return Ok(Next::After(pause));
        }
        let live = self.context.read_live::<TrackingFacts>(api::CONFIG_MAPS, &key).await?;
        let since_today = |mut config_map: Draft| {
            config_map.fields.set_entry(
                api::DATA,
                "since",
                Some(&client.now().date_naive().to_string()),
            );
            config_map
        };
        match (decide(live.as_ref().map(|(live, _)| live.facts.0)), live) {
            (Verdict::Leave, _) => {}
            (Verdict::Repair, Some((live, stored))) => {
                let repaired = since_today(Draft::of(&stored)?);
                writer
                    .replace(Action::StartTracking, api::CONFIG_MAPS, (&live, &stored), &repaired)
                    .await?
                    .or_retry()?;
            }
            _ => {
                let config_map = since_today(Draft::new(key.name(), Fields::default()));
                writer
                    .create(Action::StartTracking, api::CONFIG_MAPS, &key, &uid, &config_map)
                    .await?;
            }
        }
        Ok(Next::Done)
    }
}
