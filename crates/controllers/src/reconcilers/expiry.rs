//! Disables a token on the date in its annotation, and revives it if that date is moved on.

use std::{sync::Arc, time::Duration};

use sa_cluster::{Secret as Stored, api};
use sa_policy::{
    Disabler, Reason, Setting,
    expiry::{self, Verdict},
};
use sa_runtime::{Error, Key, Next, Object};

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

const TICK: Duration = Duration::from_secs(10);
const BAD_EXPIRY: &str = "The annotation sa-controller-manager/expires is no date, so this token will not \
    expire. Write one such as 2030-01-31 or 2030-01-31T17:00:00Z.";
const MOVE_IT: &str = "put a later date in the annotation sa-controller-manager/expires";

type Secret = Object<TrackedSecret>;

struct Expiry(Arc<Context>);

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    setup.add("token_expiry", 32, Expiry(context.clone())).watch(&context.caches.secrets, |it| {
        it.facts.secret.terms.as_ref().map(|_| it.key.clone())
    });
    sa_runtime::metrics::before_scrape(move || {
        let (secrets, now) = (context.caches.secrets.snapshot(), context.client.now());
        let soon = secrets.iter().filter_map(|secret| expiry::days_left(&secret.facts.secret, now));
        EXPIRING.with_label_values(PLAIN).set(soon.count() as i64);
    });
}

impl Reconciler for Expiry {
    const TICK: Option<Duration> = Some(TICK);

    fn is_due(&self, key: &Key) -> bool {
        self.0.caches.secrets.get(key).is_some_and(|secret| {
            let has_news =
                Notice::of(&self.warning(&secret)) != secret.facts.history.lock().expiry_notice;
            has_news || self.action(&secret).is_some() || self.next(&secret) != Next::Done
        })
    }

    fn size(&self, key: &Key) -> u32 {
        self.0.caches.secrets.size(key)
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let context = &worker.context;
        let Some(cached) = context.caches.secrets.get(&key) else { return Ok(Next::Done) };
        let (warning, next) = (worker.warning(&cached), worker.next(&cached));
        let notice = Notice::of(&warning);
        let told = std::mem::replace(&mut cached.facts.history.lock().expiry_notice, notice);
        if let Some((reason, note)) = warning.filter(|_| notice != told) {
            context.report(&cached, Activity::Inspect, reason, note);
        }
        let Some(action) = worker.action(&cached) else { return Ok(next) };
        if let Some(pause) = context.writer.fights.pause(action, &key, &cached.uid) {
            return Ok(Next::After(pause));
        }
        let change = async |secret: &Secret, stored| worker.change(secret, stored).await;
        context.change_secret(&cached, change).await.map(|()| Next::Done)
    }
}

impl Expiry {
    fn verdict(&self, secret: &Secret) -> Verdict {
        expiry::decide(&secret.facts.secret, self.0.client.now())
    }

    fn action(&self, secret: &Secret) -> Option<Action> {
        match self.verdict(secret) {
            _ if secret.is_outdated() => None,
            Verdict::Expire => Some(Action::ExpireToken),
            Verdict::Revive => Some(Action::ReviveToken),
            Verdict::Leave | Verdict::ExpireAt(_) => None,
        }
    }

    /// A moment that may come before the next tick gets a timer of its own.
    fn next(&self, secret: &Secret) -> Next {
        let Verdict::ExpireAt(end) = self.verdict(secret) else { return Next::Done };
        let left = (end - self.0.client.now()).to_std().unwrap_or_default();
        if left < 2 * TICK { Next::After(left) } else { Next::Done }
    }

    /// It changes with each day of the notice, and so is sent daily.
    fn warning(&self, secret: &Secret) -> Option<(Reason, String)> {
        let facts = &secret.facts.secret;
        if facts.terms().expires == Setting::Unusable {
            return Some((Reason::BadExpiry, BAD_EXPIRY.into()));
        }
        let within = match expiry::days_left(facts, self.0.client.now())? {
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
            stored.disable(Disabler::Expiry, self.0.client.now().date_naive());
        } else {
            stored.enable();
        }
        let outcome = self.0.writer.replace(action, api::SECRETS, secret, &stored).await?;
        if action == Action::ExpireToken && outcome != Outcome::Stale {
            let fate = if secret.facts.secret.renews() {
                "is no longer renewed"
            } else {
                "is now refused"
            };
            let note = format!(
                "This token has reached its expiry date, and {fate}. To revive it, {MOVE_IT}."
            );
            self.0.report(secret, Activity::Mark, Reason::Expired, note);
        }
        Ok(outcome)
    }
}
