//! Keeps the ConfigMap that says since when legacy token use has been tracked.
//!
//! kube-apiserver does this too, but recreates it at most once in 30 minutes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use sa_cluster::{TrackingFacts, api};
use sa_policy::date::needs_tracking_date;
use sa_runtime::{Error, Key, Next, Object};

use crate::{Action, Context, Descriptor, Reconciler, Rule, Setup, Worker};

pub const TRACKING: Descriptor = Descriptor {
    name: "legacy-token-tracking-controller",
    aliases: &["legacy-token-tracking"],
    on_by_default: true,
    upstream: false,
    permissions: &[
        Rule::Only(
            "get list watch update",
            api::CONFIG_MAPS,
            api::TRACKING_NAMESPACE,
            api::TRACKING,
        ),
        Rule::Only("create", api::CONFIG_MAPS, api::TRACKING_NAMESPACE, ""),
    ],
    start,
};

struct Tracking(Arc<Context>);

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    setup
        .add("legacy_token_tracking_controller", 1, Tracking(context.clone()))
        .watch(&context.caches.tracking, |it| Some(it.key.clone()));
}

impl Reconciler for Tracking {
    fn keys(&self) -> Vec<Key> {
        vec![api::tracking_key()]
    }

    fn is_due(&self, key: &Key) -> bool {
        needs_tracking_date(self.0.caches.tracking.get(key).map(|cached| cached.facts.0))
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        const ACTION: Action = Action::StartTracking;
        let Context { writer, caches, client, .. } = &*worker.context;
        let uid = caches.tracking.get(&key).map_or_default(|cached| cached.uid.clone());
        if !worker.is_due(&key) {
            return Ok(Next::Done);
        } else if let Some(pause) = writer.fights.pause(ACTION, &key, &uid) {
            return Ok(Next::After(pause));
        }
        let today = [("since".into(), client.now().date_naive().to_string())];
        let Some(mut stored) = client.get(api::CONFIG_MAPS, &key).await? else {
            let config_map = ConfigMap { data: Some(today.into()), ..ConfigMap::default() };
            return writer.create(ACTION, &key, &uid, config_map).await.map(|()| Next::Done);
        };
        let live = Object::<TrackingFacts>::of(&stored);
        if needs_tracking_date(Some(live.facts.0)) {
            stored.data.extend(today);
            writer.replace(ACTION, api::CONFIG_MAPS, &live, &stored).await?.or_retry()?;
        }
        Ok(Next::Done)
    }
}
