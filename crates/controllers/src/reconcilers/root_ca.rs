//! Publishes the root CA as `kube-root-ca.crt` in every namespace.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use sa_cluster::{RootCaFacts, api};
use sa_policy::namespace::{Publication, decide_root_ca};
use sa_runtime::{AnyReadAhead, Change, Error, Key, Next, Object, ReadAhead};

use crate::{
    Action, Activity, Context, Descriptor, Reconciler, Rule, Setup, Worker,
    metrics::{ROOT_CA_SECONDS, ROOT_CA_SYNCS},
    worker::NAMESPACE_WORKERS,
    writer::Subject,
};

pub const ROOT_CA: Descriptor = Descriptor {
    name: "root-ca-certificate-publisher-controller",
    aliases: &["root-ca-cert-publisher"],
    on_by_default: true,
    upstream: true,
    permissions: &[
        Rule::All("list watch", api::NAMESPACES),
        Rule::Only("get list watch update", api::CONFIG_MAPS, "", api::ROOT_CA),
        Rule::All("create", api::CONFIG_MAPS),
        Rule::All("create", api::EVENTS),
    ],
    start,
};

/// Kubernetes' own wording, which clients may compare.
const DESCRIPTION: &str = "Contains a CA bundle that can be used to verify the kube-apiserver \
                           when using internal endpoints such as the internal service IP or \
                           kubernetes.default.svc. No other usage is guaranteed across \
                           distributions of Kubernetes clusters.";
const IMMUTABLE: &str = "This ConfigMap is immutable and does not hold the cluster's CA. Delete \
                         it, and it will be created again.";

struct RootCa {
    context: Arc<Context>,
    ahead: Arc<ReadAhead<RootCaFacts>>,
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    ROOT_CA_SYNCS.with_label_values(&["200"]);
    ROOT_CA_SECONDS.with_label_values(&["200"]);
    let ahead = ReadAhead::new(&context.caches.root_cas, &context.client);
    setup
        .add(
            "root_ca_cert_publisher",
            NAMESPACE_WORKERS,
            RootCa { context: context.clone(), ahead },
        )
        .observe(&context.caches.root_cas, |worker, change| worker.count_revert(change))
        .watch(&context.caches.root_cas, |it| Some(it.key.clone()))
        .watch(&context.caches.namespaces, |it| Some(Key::new(it.key.name(), api::ROOT_CA)));
}

impl RootCa {
    fn count_revert(&self, change: &Change<'_, RootCaFacts>) {
        let is_right =
            |object: &Object<_>| self.verdict(&object.key, Some(object)) == Publication::Leave;
        if let Change::Stored { before: Some(before), after, .. } = change
            && is_right(before)
            && !is_right(after)
        {
            self.context.writer.fights.reverted(Action::PublishCa, &after.key, &after.uid);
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
        let Context { writer, caches, .. } = &*self.context;
        let cached = caches.root_cas.get(key);
        let uid = cached.as_ref().map_or_else(|| caches.namespace_uid(key), |it| it.uid.clone());
        match self.verdict(key, cached.as_deref()) {
            Publication::Leave => {}
            Publication::Refuse(reason) => {
                let subject = Subject { kind: api::CONFIG_MAPS, key: key.clone(), uid };
                writer.report(subject, Activity::Update, reason, IMMUTABLE.into());
            }
            _ if let Some(pause) = writer.fights.pause(Action::PublishCa, key, &uid) => {
                return Ok(Next::After(pause));
            }
            Publication::Create => {
                let mut published = ConfigMap { data: Some(self.data()), ..ConfigMap::default() };
                published.metadata.annotations =
                    Some([(api::DESCRIPTION_ANNOTATION.into(), DESCRIPTION.into())].into());
                writer.create(Action::PublishCa, key, &uid, published).await?;
            }
            Publication::Repair => {
                self.repair(key, cached.and_then(|cached| self.ahead.take(&cached))).await?
            }
        }
        Ok(Next::Done)
    }

    async fn repair(&self, key: &Key, at_hand: Option<sa_cluster::ConfigMap>) -> Result<(), Error> {
        let read = async || self.context.client.get(api::CONFIG_MAPS, key).await;
        let Some(mut stored) = (if at_hand.is_some() { at_hand } else { read().await? }) else {
            return Ok(());
        };
        let live = Object::<RootCaFacts>::of(&stored);
        if self.verdict(key, Some(&live)) != Publication::Repair {
            return Ok(());
        }
        stored.metadata.annotate(api::DESCRIPTION_ANNOTATION, Some(DESCRIPTION));
        // Immutable data already counts as equal, and may not change by a byte.
        if !live.facts.0.immutable {
            stored.data = self.data();
        }
        self.context
            .writer
            .replace(Action::PublishCa, api::CONFIG_MAPS, &live, &stored)
            .await?
            .or_retry()
    }

    fn data(&self) -> BTreeMap<String, String> {
        self.context.ca.in_use().iter().map(|ca| ("ca.crt".into(), ca.text().into())).collect()
    }
}

impl Reconciler for RootCa {
    async fn ready(&self) {
        self.context.ca.decided().await;
    }

    fn is_due(&self, key: &Key) -> bool {
        self.verdict(key, self.context.caches.root_cas.get(key).as_deref()) != Publication::Leave
    }

    fn read_ahead(&self) -> Option<&dyn AnyReadAhead> {
        Some(&*self.ahead)
    }

    fn would_read(&self, key: &Key) -> bool {
        self.context.caches.root_cas.get(key).is_some()
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.root_cas.size(key)
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let started = Instant::now();
        let outcome = worker.sync(&key).await;
        let status = outcome.as_ref().map_or_else(|error| error.code().unwrap_or(500), |_| 200);
        ROOT_CA_SYNCS.with_label_values(&[status.to_string()]).inc();
        ROOT_CA_SECONDS
            .with_label_values(&[status.to_string()])
            .observe(started.elapsed().as_secs_f64());
        outcome
    }
}
