//! Marks unused auto-generated tokens invalid, and a period later deletes them.
//!
//! A pass picks candidates from the caches and queues them. Each is then decided again on live
//! evidence, and retried like any other work. Any doubt keeps the token.

mod usage;

use std::{collections::HashSet, sync::Arc};

use chrono::{TimeDelta, Utc};
use parking_lot::Mutex;
use sa_cluster::{ConfigMap, Secret as Stored, TrackingFacts, api};
use sa_policy::{
    Account, Reason, Time,
    cleanup::{self, Forecast, Verdict},
    date::DateLabel,
};
use sa_runtime::{AnyCache, AnyReadAhead, Epoch, Error, Facts, Key, Next, Object, ReadAhead};
use tokio::time::Instant;
use usage::{Readings, Usage};

use crate::{
    Action, Activity, Caches, Context, Descriptor, Reconciler, Rule, Setup, TrackedSecret, Worker,
    metrics::{CLEANER_OVERDUE, CLEANER_SUCCESS, DUE, PLAIN},
    writer::Outcome,
};

pub const CLEANER: Descriptor = Descriptor {
    name: "legacy-serviceaccount-token-cleaner-controller",
    aliases: &["legacy-service-account-token-cleaner"],
    on_by_default: true,
    upstream: true,
    permissions: &[
        Rule::All("list watch", api::ACCOUNTS),
        Rule::All("get list watch update delete", api::SECRETS),
        Rule::Only("get", api::CONFIG_MAPS, api::TRACKING_NAMESPACE, api::TRACKING),
        Rule::All("create", api::EVENTS),
        Rule::Each("list", &api::POD_SPEC_HOLDERS),
    ],
    start,
};

/// How far ahead the gauge of tokens that are due looks.
const HORIZON: TimeDelta = TimeDelta::days(30);

const MARKED: &str = "This auto-generated token went unused for the clean-up period, and is now \
                      refused. To keep it, remove the label \
                      kubernetes.io/legacy-token-invalid-since and annotate the Secret with \
                      sa-controller-manager/keep=true.";
const DELETED: &str = "Deleted this auto-generated token: it stayed unused for a clean-up period \
                       after being marked invalid.";

type Secret = Object<TrackedSecret>;

struct Cleaner {
    context: Arc<Context>,
    readings: Readings,
    ahead: Arc<ReadAhead<TrackedSecret>>,
    pass: Mutex<Pass>,
}

#[derive(Default)]
struct Pass {
    /// `None` while use is not being tracked, which rules out any clean-up.
    settings: Option<cleanup::Settings>,
    has_begun: bool,
    unfinished: HashSet<Key>,
    busy_since: Option<Instant>,
}

/// Stands in the queue for the start of a pass. No Secret has an empty namespace.
fn pass_key() -> Key {
    Key::new("", "pass")
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    let cleaner = Cleaner {
        context: context.clone(),
        readings: Readings::default(),
        ahead: context.read_secrets_ahead(),
        pass: Mutex::default(),
    };
    let worker = setup.add("legacy_service_account_token_cleaner", 32, cleaner);
    worker.queue.keep_backlog_in_order();
    // It goes by the clock, not by changes, but it picks its candidates from these.
    worker.observe(&context.caches.accounts, |_, _| ()).observe(&context.caches.secrets, |_, _| ());
    CLEANER_SUCCESS.with_label_values(PLAIN);
    sa_runtime::metrics::before_scrape(move || worker.pass.lock().export(&context.caches));
}

impl Reconciler for Cleaner {
    async fn ready(&self) {
        self.pass.lock().busy_since = Some(Instant::now());
        self.context.caches.accounts.synced().await;
        self.context.caches.secrets.synced().await;
    }

    fn keys(&self) -> Vec<Key> {
        vec![pass_key()]
    }

    /// The first pass is due at once, and each one schedules the next.
    fn is_due(&self, _: &Key) -> bool {
        !self.pass.lock().has_begun
    }

    fn read_ahead(&self) -> Option<&dyn AnyReadAhead> {
        Some(&*self.ahead)
    }

    fn would_read(&self, key: &Key) -> bool {
        *key != pass_key()
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.secrets.size(key)
    }

    fn stopped(&self) {
        *self.pass.lock() = Pass::default();
        self.readings.clear();
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let next = if key == pass_key() {
            worker.begin_pass().await?.into_iter().for_each(|key| worker.add_to_backlog(key));
            Next::After(worker.context.settings.clean_up_interval)
        } else {
            let outcome = worker.retire(&key).await;
            worker.readings.count_attempt();
            outcome?;
            Next::Done
        };
        worker.finish(&key);
        Ok(next)
    }
}

impl Cleaner {
    fn finish(&self, key: &Key) {
        let mut pass = self.pass.lock();
        pass.unfinished.remove(key);
        if pass.unfinished.is_empty() {
            (pass.unfinished, pass.busy_since) = (HashSet::new(), None);
            self.readings.clear();
            let now = Utc::now().timestamp_millis() as f64 / 1000.;
            CLEANER_SUCCESS.with_label_values(PLAIN).set(now);
            tracing::debug!("finished a clean-up pass");
        }
    }

    /// Returns the candidates.
    async fn begin_pass(&self) -> Result<Vec<Key>, Error> {
        let Context { caches, settings, .. } = &*self.context;
        self.pass.lock().has_begun = true;
        self.pass.lock().busy_since.get_or_insert_with(Instant::now);
        self.pass.lock().unfinished.insert(pass_key());
        let tracking =
            self.context.client.get::<ConfigMap>(api::CONFIG_MAPS, &api::tracking_key()).await?;
        self.pass.lock().settings = match tracking.map(|tracking| TrackingFacts::of(&tracking).0) {
            Some(DateLabel::On(tracked_since)) => {
                Some(cleanup::Settings { period: settings.clean_up_period, tracked_since })
            }
            _ => None,
        };
        let mut candidates = caches.secrets.snapshot();
        candidates.retain(|secret| self.is_candidate(secret));
        let keys = Vec::from_iter(candidates.iter().map(|secret| secret.key.clone()));
        self.readings.expect(&keys);
        self.pass.lock().unfinished.extend(keys.iter().cloned());
        Ok(keys)
    }

    async fn retire(&self, key: &Key) -> Result<(), Error> {
        let Some(cached) =
            self.context.caches.secrets.get(key).filter(|cached| self.is_candidate(cached))
        else {
            return Ok(());
        };
        let epoch = self.context.client.link().epoch();
        let usage = self.readings.of(&self.context, key.namespace()).await?;
        let account = cached.facts.account.as_ref().and_then(|key| usage.account(key));
        cached.facts.history.lock().unreferenced =
            !usage.names(key) && account.is_some_and(|account| account.lists(key.name()));
        if self.judge(&cached, &usage) == Verdict::Leave {
            return Ok(());
        }
        let change = async |secret: &Secret, stored| self.change(secret, stored, epoch).await;
        self.context.change_secret(&cached, &self.ahead, change).await.map(drop)
    }

    async fn change(
        &self,
        secret: &Secret,
        mut stored: Stored,
        epoch: Epoch,
    ) -> Result<Outcome, Error> {
        let Context { client, writer, .. } = &*self.context;
        // Reading the Secret may have been slow enough for the evidence to expire.
        let usage = self.readings.of(&self.context, secret.key.namespace()).await?;
        self.context.still_in(epoch)?;
        let (outcome, action, note) = match self.judge(secret, &usage) {
            Verdict::Leave => return Ok(Outcome::Done(None)),
            Verdict::Mark => {
                stored.metadata.set_label(
                    api::INVALID_SINCE_LABEL,
                    Some(&client.now().date_naive().to_string()),
                );
                (
                    writer.replace(Action::MarkToken, api::SECRETS, secret, &stored).await?,
                    Activity::Mark,
                    MARKED,
                )
            }
            Verdict::Delete => {
                (writer.delete_token(secret, Reason::Unused).await?, Activity::Delete, DELETED)
            }
        };
        if outcome != Outcome::Stale {
            self.context.report(secret, action, Reason::Unused, note.into());
        }
        Ok(outcome)
    }

    fn is_candidate(&self, secret: &Secret) -> bool {
        self.pass.lock().upcoming(&self.context.caches, secret, self.context.client.now())
            != Verdict::Leave
    }

    fn judge(&self, secret: &Secret, usage: &Usage) -> Verdict {
        let account = secret.facts.account.as_ref().and_then(|key| usage.account(key));
        let (referenced, now) = (usage.names(&secret.key), self.context.client.now());
        self.pass.lock().forecast(secret, account, referenced, now).verdict_at(now)
    }
}

impl Pass {
    fn forecast(
        &self,
        secret: &Secret,
        account: Option<&Account>,
        referenced: bool,
        now: Time,
    ) -> Forecast {
        let (name, facts) = (secret.key.name(), &secret.facts.secret);
        let of = |settings| cleanup::forecast(name, facts, account, referenced, &settings, now);
        self.settings.map_or_default(of)
    }

    /// What the caches say would happen to the token within the horizon, if nothing names it.
    fn upcoming(&self, caches: &Caches, secret: &Secret, now: Time) -> Verdict {
        let account = caches.account_of(&secret.facts);
        self.forecast(secret, account.as_ref().map(|account| &account.facts.0), false, now)
            .verdict_at(now + HORIZON)
    }

    fn export(&self, caches: &Caches) {
        let overdue = self.busy_since.map(|since| since.elapsed().as_secs_f64());
        CLEANER_OVERDUE.with_label_values(PLAIN).set(overdue.unwrap_or_default());
        let (mut secrets, now) = (caches.secrets.snapshot(), Utc::now());
        secrets.retain(|secret| secret.facts.history.get().unreferenced);
        for (verdict, action) in [(Verdict::Mark, "invalidate"), (Verdict::Delete, "delete")] {
            let due = secrets.iter().filter(|secret| self.upcoming(caches, secret, now) == verdict);
            DUE.with_label_values(&[action]).set(due.count() as i64);
        }
    }
}
