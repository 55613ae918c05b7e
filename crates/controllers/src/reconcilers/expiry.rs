//! Disables a token on the date in its annotation, and revives it if that date is moved on.

use std::{sync::Arc, time::Duration};

use sa_cluster::{Secret as Stored, api};
use sa_policy::{
    Disabler, Reason, Setting,
    expiry::{self, Verdict},
};
use sa_runtime::{AnyReadAhead, Change, Error, Key, Next, Object, ReadAhead, Seen};

use crate::{
    Action, Activity, Context, Descriptor, Reconciler, Rule, Setup, TrackedSecret, Worker,
    history::Notice,
    metrics::{EXPIRING, PLAIN},
    writer::Outcome,
};

pub const EXPIRY: Descriptor = Descriptor {
    name: "token-expiry-controller",
    aliases: &["token-expiry"],
    on_by_default: true,
    upstream: false,
    permissions: &[
        Rule::All("get list watch update", api::SECRETS),
        Rule::All("create", api::EVENTS),
    ],
    start,
};

/// The clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
const BAD_EXPIRY: &str = "The annotation sa-controller-manager/expires is no date, so this token \
                          will not expire. Write one such as 2030-01-31 or 2030-01-31T17:00:00Z.";
const MOVE_IT: &str = "put a later date in the annotation sa-controller-manager/expires";

type Secret = Object<TrackedSecret>;

struct Expiry {
    context: Arc<Context>,
    ahead: Arc<ReadAhead<TrackedSecret>>,
}

/// Stands in the queue for the next moment at which any token expires. No Secret has an empty namespace.
fn timer_key() -> Key {
    Key::new("", "timer")
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    setup
        .add(
            "token_expiry",
            32,
            Expiry { context: context.clone(), ahead: context.read_secrets_ahead() },
        )
        .watch(&context.caches.secrets, |it| it.facts.secret.terms.as_ref().map(|_| it.key.clone()))
        .observe(&context.caches.secrets, |worker, change| {
            if let Change::Stored { after, .. } = change
                && worker.time_left(after).is_some()
            {
                worker.consider(timer_key(), Seen::Listed);
            }
        });
    sa_runtime::metrics::before_scrape(move || {
        let (secrets, now) = (context.caches.secrets.snapshot(), context.client.now());
        let soon = secrets.iter().filter_map(|secret| expiry::days_left(&secret.facts.secret, now));
        EXPIRING.with_label_values(PLAIN).set(soon.count() as i64);
    });
}

impl Reconciler for Expiry {
    fn keys(&self) -> Vec<Key> {
        vec![timer_key()]
    }

    fn is_due(&self, key: &Key) -> bool {
        self.context.caches.secrets.get(key).map_or(*key == timer_key(), |secret| {
            let has_news = secret.facts.history.get().expiry.is_news(&self.warning(&secret));
            has_news || self.action(&secret).is_some()
        })
    }

    fn read_ahead(&self) -> Option<&dyn AnyReadAhead> {
        Some(&*self.ahead)
    }

    fn would_read(&self, key: &Key) -> bool {
        self.context.caches.secrets.get(key).is_some_and(|secret| self.action(&secret).is_some())
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.secrets.size(key)
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let context = &worker.context;
        if key == timer_key() {
            return Ok(worker.look_at_the_clock());
        }
        let Some(cached) = context.caches.secrets.get(&key) else { return Ok(Next::Done) };
        let warning = worker.warning(&cached);
        let news = cached.facts.history.lock().expiry.note(warning);
        if let Some((reason, note)) = news {
            context.report(&cached, Activity::Inspect, reason, note);
        }
        let Some(action) = worker.action(&cached) else { return Ok(Next::Done) };
        if let Some(pause) = context.writer.fights.pause(action, &key, &cached.uid) {
            return Ok(Next::After(pause));
        }
        let change = async |secret: &Secret, stored| worker.change(secret, stored).await;
        context.change_secret(&cached, &worker.ahead, change).await
    }
}

impl Worker<Expiry> {
    /// With one timer, all that expire together can share a list.
    fn look_at_the_clock(&self) -> Next {
        let mut sleep = LONGEST_SLEEP;
        for secret in self.context.caches.secrets.snapshot() {
            if secret.facts.secret.terms().expires != Setting::Absent {
                sleep = self.time_left(&secret).map_or(sleep, |left| left.min(sleep));
                self.consider(secret.key.clone(), Seen::Listed);
            }
        }
        Next::After(sleep)
    }
}

impl Expiry {
    fn verdict(&self, secret: &Secret) -> Verdict {
        expiry::decide(&secret.facts.secret, self.context.client.now())
    }

    fn action(&self, secret: &Secret) -> Option<Action> {
        let action = match self.verdict(secret) {
            _ if secret.is_outdated() => None,
            Verdict::Expire => Some(Action::ExpireToken),
            Verdict::Revive => Some(Action::ReviveToken),
            Verdict::Leave | Verdict::ExpireAt(_) => None,
        };
        action.filter(|_| action != secret.facts.history.get().expiry.rehearsed)
    }

    /// Until the moment, if that may come before the timer's next round.
    fn time_left(&self, secret: &Secret) -> Option<Duration> {
        let Verdict::ExpireAt(end) = self.verdict(secret) else { return None };
        Some((end - self.context.client.now()).to_std().unwrap_or_default())
            .filter(|left| *left < LONGEST_SLEEP)
    }

    /// It changes with each day of the notice, and so is sent daily.
    fn warning(&self, secret: &Secret) -> Notice {
        let facts = &secret.facts.secret;
        if facts.terms().expires == Setting::Unusable {
            return Some((Reason::BadExpiry, BAD_EXPIRY.into()));
        }
        let within = match expiry::days_left(facts, self.context.client.now())? {
            1 => "a day".into(),
            days => format!("{days} days"),
        };
        let end = expiry::format(facts.terms().expires.value()?);
        Some((
            Reason::Expiring,
            format!("This token expires within {within}, at {end}. To keep it, {MOVE_IT}."),
        ))
    }

    async fn change(&self, secret: &Secret, mut stored: Stored) -> Result<Outcome, Error> {
        let Some(action) = self.action(secret) else { return Ok(Outcome::Done(None)) };
        if action == Action::ExpireToken {
            stored.disable(Disabler::Expiry, self.context.client.now().date_naive());
        } else {
            stored.enable();
        }
        if self.context.settings.dry_run {
            secret.facts.history.lock().expiry.rehearsed = Some(action);
        }
        let outcome = self.context.writer.replace(action, api::SECRETS, secret, &stored).await?;
        if action == Action::ExpireToken && outcome != Outcome::Stale {
            let fate = if secret.facts.secret.renews() {
                "is no longer renewed"
            } else {
                "is now refused"
            };
            let note = format!(
                "This token has reached its expiry date, and {fate}. To revive it, {MOVE_IT}."
            );
            self.context.report(secret, Activity::Mark, Reason::Expired, note);
        }
        Ok(outcome)
    }
}
