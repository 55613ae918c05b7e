//! The list-and-watch loop that feeds a cache.

use std::{
    convert::Infallible,
    sync::{LazyLock, atomic::Ordering},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use prometheus::{IntCounterVec, IntGaugeVec};
use tokio::time::{Instant, sleep};

use super::{Cache, Change, Seen};
use crate::{
    Error, Status,
    client::Client,
    metrics,
    object::{Facts, Meta},
    resource::escape,
    throttle::Throttle,
};

/// Capped low, because work resumes only as soon as the watches do.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
/// A watch that ends cleanly is resumed if it lasted this long or delivered events: a busy server
/// drops watchers, and a list would only add to its load.
const HEALTHY_WATCH: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3);

static UP: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    metrics::gauges(
        "sa_controller_manager_watch_up",
        "Whether the cache is following the API server.",
        &["cache"],
    )
});
static LISTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counters(
        "sa_controller_manager_lists_total",
        "Full lists read into the cache.",
        &["cache"],
    )
});
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Lists and watches that failed, and objects that could not be read.";
    metrics::counters("sa_controller_manager_watch_errors_total", help, &["cache"])
});

struct Mirror<'a, F, C> {
    cache: &'a Cache<F>,
    client: &'a Client,
    name: &'static str,
    on_change: C,
    /// The newest resourceVersion seen, or empty to ask for the very latest.
    version: String,
    complaints: Throttle,
}

impl<F: Facts> Cache<F> {
    /// Follows the API server for ever, and tells `on_change` of each change once it is stored.
    pub async fn mirror(
        &self,
        name: &'static str,
        client: &Client,
        on_change: impl FnMut(Change<'_, F>),
    ) -> Infallible {
        ERRORS.with_label_values(&[name]).reset();
        let complaints = Throttle::new(Duration::from_secs(30), 1);
        // Version 0 is served from the API server's memory. Any other first list has it read
        // every object of the kind from etcd, selected or not.
        Mirror { cache: self, client, name, on_change, version: "0".into(), complaints }.run().await
    }
}

impl<F: Facts, C: FnMut(Change<'_, F>)> Mirror<'_, F, C> {
    async fn run(mut self) -> Infallible {
        let mut backoff = BACKOFF.build();
        let mut listed = false;
        let mut failed_watches = 0;
        self.set_watching(false);
        loop {
            let link = self.client.link();
            link.up().await;
            let (started, from) = (Instant::now(), self.version.clone());
            let follow = async { if listed { self.watch().await } else { self.list().await } };
            let outcome = tokio::select! {
                outcome = follow => outcome,
                () = link.next_reset() => Err(Error::Interrupted),
            };
            if !listed && outcome.is_ok() {
                (listed, failed_watches) = (true, 0);
                continue;
            }
            if outcome.is_ok() && (self.version != from || started.elapsed() >= HEALTHY_WATCH) {
                (backoff, failed_watches) = (BACKOFF.build(), 0);
            } else {
                failed_watches += 1;
            }
            self.set_watching(false);
            let code = outcome.as_ref().err().and_then(Error::code);
            if (outcome.is_err() && code != Some(429)) || failed_watches >= 3 {
                // etcd may have been restored, and a watch from a version that is then in the
                // future would be accepted and stay silent.
                link.interrupt();
                self.version.clear();
                listed = false;
            }
            if started.elapsed() >= HEALTHY_WATCH {
                backoff = BACKOFF.build();
            }

            let mut pause = backoff.next().unwrap_or_default();
            let is_routine =
                |error: &Error| code == Some(410) || matches!(error, Error::Interrupted);
            if let Some(error) = outcome.err().filter(|error| !is_routine(error)) {
                pause = pause.max(error.retry_after().min(LONGEST_RETRY_AFTER));
                self.cache.pending.send_modify(|pending| {
                    *pending = pending.take().map(|_| error.to_string());
                });
                self.complain(&error, "cannot follow the API server; retrying");
            }
            sleep(pause).await;
        }
    }

    async fn list(&mut self) -> Result<(), Error> {
        let path =
            self.cache.collection.path(&format!("resourceVersion={}", escape(&self.version)));
        let stream = self.client.stream(path, None).await?;
        self.cache.begin_relist();
        let mut store = |object: &[u8]| {
            self.store(object, Seen::Listed);
            Ok(())
        };
        self.version = stream.list(&mut store, |_| {}).await?.resource_version;
        LISTS.with_label_values(&[self.name]).inc();
        self.set_watching(true);
        self.cache.end_relist(&self.version, &mut self.on_change);
        Ok(())
    }

    async fn watch(&mut self) -> Result<(), Error> {
        // Spread out, so that the watches of all replicas do not end together.
        let seconds = fastrand::u64(300..600);
        let path = self.cache.collection.path(&format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            escape(&self.version)
        ));
        let mut stream = self.client.stream(path, Some(Duration::from_secs(seconds))).await?;
        self.set_watching(true);
        // The heartbeat vouches only for the newest connection, so the watch moves there.
        let mut superseded = std::pin::pin!(self.client.link().next_connection());
        loop {
            tokio::select! {
                event = stream.event() => match event? {
                    Some((kind, object)) => self.apply(&kind, &object)?,
                    None => return Ok(()),
                },
                () = &mut superseded => return Ok(()),
            }
        }
    }

    fn apply(&mut self, kind: &str, object: &[u8]) -> Result<(), Error> {
        if kind == "ERROR" {
            let request = format!("watch {}", self.cache.collection.resource.plural);
            return Err(Error::Refused { request, status: Box::new(Status::decode(object)?) });
        }
        if matches!(kind, "ADDED" | "MODIFIED") {
            self.store(object, Seen::Watched);
            return Ok(());
        }
        let meta = Meta::of(object)?;
        meta.resource_version.clone_into(&mut self.version);
        if kind == "DELETED" {
            let key = meta.key();
            // A deletion is proof only about the very object that it names.
            let same = self.cache.get(&key).is_some_and(|cached| *cached.uid == *meta.uid);
            let seen = if same { Seen::Watched } else { Seen::Listed };
            self.cache.remove(&key, &self.version, seen, &mut self.on_change);
        }
        Ok(())
    }

    fn store(&mut self, object: &[u8], seen: Seen) {
        match self.cache.read(object) {
            Ok(object) => {
                if seen == Seen::Watched {
                    (*object.version).clone_into(&mut self.version);
                }
                self.cache.store(object, seen, &mut self.on_change);
            }
            Err(error) => self.complain(&error, "skipped an object that cannot be read"),
        }
    }

    fn set_watching(&self, watching: bool) {
        self.cache.watching.store(watching, Ordering::Relaxed);
        UP.with_label_values(&[self.name]).set(watching.into());
    }

    fn complain(&self, error: &Error, what: &str) {
        ERRORS.with_label_values(&[self.name]).inc();
        if self.complaints.allows() {
            tracing::warn!(cache = self.name, err = %error, "{what}");
        }
    }
}
