//! Keeps a short-lived token in each token Secret that has a lifetime.
//!
//! The API server signs it, for the Secret's own account and bound to the Secret's UID. The old token
//! leaves only in the write that brings the new one.

mod cohorts;

use std::{sync::Arc, time::Duration};

use chrono::TimeDelta;
use cohorts::Cohorts;
use sa_cluster::{Secret as Stored, SecretFacts, api};
use sa_policy::{
    Reason, Setting,
    renewal::{self, Verdict},
};
use sa_runtime::{AnyCache, AnyReadAhead, Error, Facts, Key, Next, Object, ReadAhead, Seen};

use crate::{
    Action, Activity, Context, Descriptor, Reconciler, Rule, Setup, TOKENS, TrackedSecret, Worker,
    history::Notice,
    metrics::{EARLIEST_EXPIRY, OVERDUE, PLAIN},
    writer::Outcome,
};

pub const RENEWAL: Descriptor = Descriptor {
    name: "token-renewal-controller",
    aliases: &["token-renewal"],
    on_by_default: true,
    upstream: false,
    permissions: &[
        Rule::All("list watch", api::ACCOUNTS),
        Rule::All("get list watch update", api::SECRETS),
        Rule::Each("create", &[api::TOKEN_REQUESTS, api::TOKEN_REVIEWS, api::EVENTS]),
        Rule::ReadJwks,
    ],
    start,
};

const BAD_LIFETIME: &str = "The annotation sa-controller-manager/lifetime is no duration of at \
                            least 10m, so nothing was changed. Write one such as 24h or 30d.";
const IMMUTABLE: &str = "This Secret is immutable, so its token cannot be replaced. Create it \
                         again without `immutable`.";

type Secret = Object<TrackedSecret>;

struct Renewal {
    context: Arc<Context>,
    cohorts: Cohorts,
    ahead: Arc<ReadAhead<TrackedSecret>>,
}

/// Stands in the queue for a round of samples. No Secret has an empty namespace.
fn sampling_key() -> Key {
    Key::new("", "samples")
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    let renewal = Renewal {
        context: context.clone(),
        cohorts: Cohorts::default(),
        ahead: context.read_secrets_ahead(),
    };
    setup
        .add("token_renewal", 32, renewal)
        .watch(&context.caches.secrets, |it| {
            let facts = &it.facts.secret;
            (facts.terms.is_some() || facts.grant().is_some()).then(|| it.key.clone())
        })
        .watch_new_accounts();
    sa_runtime::metrics::before_scrape(move || export(&context));
}

impl Reconciler for Renewal {
    const TICK: Option<Duration> = Some(Duration::from_secs(10));

    async fn ready(&self) {
        self.context.caches.accounts.synced().await;
        self.context.ca.decided().await;
    }

    fn keys(&self) -> Vec<Key> {
        vec![sampling_key()]
    }

    fn is_due(&self, key: &Key) -> bool {
        let Some(secret) = self.context.caches.secrets.get(key) else {
            return *key == sampling_key();
        };
        let has_news = secret.facts.history.get().renewal.is_news(&self.complaint(&secret));
        has_news || self.action(&secret, self.cohorts.doubts(&secret)).is_some()
    }

    fn read_ahead(&self) -> Option<&dyn AnyReadAhead> {
        Some(&*self.ahead)
    }

    fn would_read(&self, key: &Key) -> bool {
        self.context
            .caches
            .secrets
            .get(key)
            .is_some_and(|secret| !secret.facts.has_body() && self.action(&secret, false).is_some())
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.secrets.size(key)
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let context = &worker.context;
        if key == sampling_key() {
            let is_renewed =
                |secret: &Secret| worker.action(secret, true) == Some(Action::RenewToken);
            let doubted = worker.cohorts.sample(context, is_renewed).await;
            doubted.into_iter().for_each(|key| worker.consider(key, Seen::Listed));
            return Ok(Next::Done);
        }
        let Some(cached) = context.caches.secrets.get(&key) else { return Ok(Next::Done) };
        let (mut event, mut outcome) = (worker.complaint(&cached), Ok(Next::Done));
        if let Some(action) = worker.action(&cached, worker.cohorts.doubts(&cached)) {
            if let Some(pause) = context.writer.fights.pause(action, &key, &cached.uid) {
                return Ok(Next::After(pause));
            }
            let change = async |secret: &Secret, stored| worker.change(secret, stored).await;
            outcome = context.change_secret(&cached, &worker.ahead, change).await;
            event = outcome.as_ref().err().and_then(failure).or(event);
        }
        let news = cached.facts.history.lock().renewal.note(event);
        if let Some((reason, note)) = news {
            context.report(&cached, Activity::Fill, reason, note);
        }
        outcome
    }
}

impl Renewal {
    fn verdict(&self, secret: &Secret, is_refused: bool) -> Verdict {
        let Context { caches, client, settings, .. } = &*self.context;
        let (facts, account) = (&secret.facts.secret, caches.account_of(&secret.facts));
        let account = account.as_ref().map(|account| &account.facts.0);
        match renewal::decide(facts, account, is_refused, client.server_now()) {
            // Our token controller does that in the write that brings the permanent token.
            Verdict::Release if facts.grant().is_some() && settings.controllers.has(&TOKENS) => {
                Verdict::Leave
            }
            verdict => verdict,
        }
    }

    fn action(&self, secret: &Secret, is_refused: bool) -> Option<Action> {
        let action = match self.verdict(secret, is_refused) {
            _ if secret.is_outdated() || secret.facts.secret.immutable => None,
            Verdict::Renew(_) => Some(Action::RenewToken),
            Verdict::Release => Some(Action::ReleaseSecret),
            Verdict::Leave | Verdict::RenewAt(_) => None,
        };
        action.filter(|_| action != secret.facts.history.get().renewal.rehearsed)
    }

    fn complaint(&self, secret: &Secret) -> Notice {
        let facts = &secret.facts.secret;
        if facts.terms().lifetime == Setting::Unusable {
            Some((Reason::BadLifetime, BAD_LIFETIME.into()))
        } else {
            let is_stuck = facts.immutable && self.verdict(secret, false) != Verdict::Leave;
            is_stuck.then(|| (Reason::Immutable, IMMUTABLE.into()))
        }
    }

    async fn change(&self, secret: &Secret, mut stored: Stored) -> Result<Outcome, Error> {
        let Context { client, writer, .. } = &*self.context;
        let is_refused =
            self.cohorts.doubts(secret) && self.cohorts.review(client, secret, &stored).await?;
        let action = match self.verdict(secret, is_refused) {
            Verdict::Renew(lifetime) => {
                self.fill(secret, &mut stored, lifetime).await?;
                Action::RenewToken
            }
            Verdict::Release => {
                stored.release(client.now().date_naive());
                Action::ReleaseSecret
            }
            Verdict::Leave | Verdict::RenewAt(_) => return Ok(Outcome::Done(None)),
        };
        if self.context.settings.dry_run {
            secret.facts.history.lock().renewal.rehearsed = Some(action);
        }
        writer.replace(action, api::SECRETS, secret, &stored).await
    }

    async fn fill(
        &self,
        secret: &Secret,
        stored: &mut Stored,
        lifetime: TimeDelta,
    ) -> Result<(), Error> {
        let Context { caches, writer, settings, ca, .. } = &*self.context;
        let account = caches.account_of(&secret.facts).ok_or(Error::Conflict)?;
        stored.hold_renewed(&writer.request_token(&account.key, secret, lifetime).await?);
        // The request names the account, and the cache may not know that it has been replaced.
        let issued = SecretFacts::of(stored).secret;
        if !settings.dry_run && issued.grant().is_none_or(|grant| grant.account_uid != account.uid)
        {
            return Err(Error::Other(
                "the API server issued a token for another account or Secret".into(),
            ));
        }
        stored.metadata.annotate(api::UID_ANNOTATION, Some(&account.uid.to_string()));
        if !issued.has_namespace {
            stored.set("namespace", secret.key.namespace());
        }
        if let Some(ca) =
            ca.in_use().filter(|_| issued.ca.is_none() && settings.controllers.has(&TOKENS))
        {
            stored.set("ca.crt", ca.text());
        }
        Ok(())
    }
}

/// For a refusal that will not pass by itself.
fn failure(error: &Error) -> Notice {
    let note = format!(
        "The token could not be replaced, so the old one stays. If a permission is missing, \
         upgrade the chart or apply deploy/rbac.yaml. {error}"
    );
    matches!(error.code(), Some(400 | 403 | 413 | 422)).then_some((Reason::RenewalFailed, note))
}

/// A standby exports these too, so they outlast a leader that hangs.
fn export(context: &Context) {
    let (secrets, now) = (context.caches.secrets.snapshot(), context.client.server_now());
    let grants = secrets.iter().filter_map(|it| renewal::awaiting_successor(&it.facts.secret, now));
    let earliest = grants.clone().map(|grant| (grant.expires - now).num_seconds()).min();
    EARLIEST_EXPIRY
        .with_label_values(PLAIN)
        .set(earliest.map_or(f64::INFINITY, |left| left as f64));
    let overdue = grants.filter(|grant| renewal::is_overdue(grant, now)).count();
    OVERDUE.with_label_values(PLAIN).set(overdue as i64);
}
