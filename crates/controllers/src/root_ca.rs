//! Publishes the root CA as `kube-root-ca.crt` in every namespace.

use std::time::{Duration, Instant};

use sa_policy::namespace::{Publication, decide_root_ca};
use sa_runtime::{
    Draft, Error, Key,
    cache::Change,
    object::Object,
    protobuf::Fields,
    queue::{Next, Queue},
};

use crate::{
    api,
    context::{Context, NAMESPACE_WORKERS, Reconciler},
    facts::{NamespaceFacts, RootCaFacts},
    metrics::ROOT_CA_SYNCS,
    writer::{Action, Subject},
};

/// Kubernetes' own wording, which clients may compare.
const DESCRIPTION: &str = "Contains a CA bundle that can be used to verify the kube-apiserver when \
    using internal endpoints such as the internal service IP or kubernetes.default.svc. No other \
    usage is guaranteed across distributions of Kubernetes clusters.";

pub(crate) struct RootCa<'a> {
    context: &'a Context,
    queue: Queue,
}

impl<'a> RootCa<'a> {
    pub fn new(context: &'a Context) -> Self {
        ROOT_CA_SYNCS.0.with_label_values(&["200"]);
        ROOT_CA_SYNCS.1.with_label_values(&["200"]);
        Self {
            context,
            queue: Queue::new("root_ca_cert_publisher", NAMESPACE_WORKERS, &context.retries),
        }
    }

    pub fn on_namespace(&self, change: &Change<'_, NamespaceFacts>) {
        if let Change::Stored { after, seen, .. } = change {
            self.consider(Key::new(after.key.name(), api::ROOT_CA), *seen);
        }
    }

    pub fn on_config_map(&self, change: &Change<'_, RootCaFacts>) {
        match *change {
            Change::Stored { before, after, seen } => {
                let leaves = |object| self.verdict(&after.key, Some(object)) == Publication::Leave;
                if before.is_some_and(leaves) && !leaves(after) {
                    self.context.writer.fights.reverted(Action::PublishCa, &after.key, &after.uid);
                }
                self.consider(after.key.clone(), seen);
            }
            Change::Removed { before, seen, .. } => self.consider(before.key.clone(), seen),
            Change::Relisted => self.resync(),
        }
    }

    fn verdict(&self, key: &Key, published: Option<&Object<RootCaFacts>>) -> Publication {
        let (namespace, published) =
            (self.context.caches.namespace_of(key), published.map(|object| object.facts.0));
        self.context
            .ca_digest()
            .map_or(Publication::Leave, |ca| decide_root_ca(namespace, published, ca))
    }

    async fn sync(&self, key: &Key) -> Result<Next, Error> {
        let Context { writer, caches, .. } = self.context;
        let cached = caches.root_cas.get(key);
        let verdict = self.verdict(key, cached.as_deref());
        let uid =
            cached.as_ref().map_or_else(|| caches.namespace_uid(key), |cached| cached.uid.clone());
        if matches!(verdict, Publication::Create | Publication::Repair)
            && let Some(pause) = writer.fights.pause(Action::PublishCa, key, &uid)
        {
            return Ok(Next::After(pause));
        }
        match (verdict, cached) {
            (Publication::Create, _) => {
                let published = self.with_ca(Draft::new(key.name(), Fields::default()), false);
                writer.create(Action::PublishCa, api::CONFIG_MAPS, key, &uid, &published).await?;
            }
            (Publication::Refuse(reason), Some(cached)) => {
                let note = "This ConfigMap is immutable and does not hold the cluster's CA. \
                            Delete it, and it will be created again.";
                writer.report(
                    Subject::new(api::CONFIG_MAPS, &cached),
                    "Update",
                    reason,
                    note.into(),
                );
            }
            (Publication::Repair, _) => self.repair(key).await?,
            _ => {}
        }
        Ok(Next::Done)
    }

    async fn repair(&self, key: &Key) -> Result<(), Error> {
        let writer = &self.context.writer;
        let live = self.context.read_live(api::CONFIG_MAPS, key).await?;
        let Some((live, stored)) =
            live.filter(|(live, _)| self.verdict(key, Some(live)) == Publication::Repair)
        else {
            return Ok(());
        };
        let repaired = self.with_ca(Draft::of(&stored)?, live.facts.0.immutable);
        writer
            .replace(Action::PublishCa, api::CONFIG_MAPS, (&live, &stored), &repaired)
            .await?
            .or_retry()
    }

    fn with_ca(&self, mut config_map: Draft, immutable: bool) -> Draft {
        config_map.annotate(api::DESCRIPTION_ANNOTATION, Some(DESCRIPTION));
        // Its data already counts as equal, and may not change by a byte.
        if let Some(ca) = self.context.ca().filter(|_| !immutable) {
            config_map.fields.retain(api::DATA, |_| false);
            config_map.fields.set_entry(api::DATA, "ca.crt", Some(ca.text()));
        }
        config_map
    }
}

impl Reconciler for RootCa<'_> {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn ready(&self) {
        self.context.caches.namespaces.synced().await;
        self.context.caches.root_cas.synced().await;
        self.context.ca.decided().await;
    }

    fn keys(&self) -> Vec<Key> {
        self.context.caches.in_each_namespace(api::ROOT_CA)
    }

    fn is_due(&self, key: &Key) -> bool {
        self.verdict(key, self.context.caches.root_cas.get(key).as_deref()) != Publication::Leave
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.root_cas.get(key).map_or(0, |cached| cached.size)
    }

    async fn reconcile(&self, key: Key) -> Result<Next, Error> {
        let started = Instant::now();
        let outcome = self.sync(&key).await;
        observe(
            outcome.as_ref().map_or_else(|error| error.code().unwrap_or(500), |_| 200),
            started.elapsed(),
        );
        outcome
    }
}

fn observe(code: u16, took: Duration) {
    let code = [code.to_string()];
    ROOT_CA_SYNCS.0.with_label_values(&code).inc();
    ROOT_CA_SYNCS.1.with_label_values(&code).observe(took.as_secs_f64());
}
