//! `convert`: have permanent tokens replaced by short-lived ones, in the Secrets that hold them.

use std::time::Duration;

use anyhow::{Result, bail};
use chrono::TimeDelta;
use clap::Args;
use sa_audit::scan::{Questions, Row};
use sa_cluster::{SecretFacts, api};
use sa_controllers::RENEWAL;
use sa_policy::{Reason, Setting, Token, duration, expiry, renewal};
use sa_runtime::{Error, Facts};

use super::plan::{Intent, Plan, PlanFlags};
use crate::{Outcome, flags::go, output};

const WARNING: [&str; 3] = [
    "Each permanent token dies within 10 s, and so does every copy of it, in the cluster or \
     outside.",
    "A Pod's mounted copy takes a minute or two to refresh, and its program must read the file \
     again.",
    "Where no gap is allowed, create a second Secret with the annotation, move its users over, \
     and retire this one.",
];

#[derive(Args)]
pub struct ConvertFlags {
    /// How long each new token lives. It is renewed at half of that.
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = renewal::parse_lifetime)]
    lifetime: TimeDelta,

    /// Only tokens that a Pod or a workload names.
    #[arg(long)]
    mounted: bool,

    /// Bring a permanent token back.
    #[arg(long, conflicts_with = "lifetime")]
    undo: bool,

    /// How long to wait when no further Secret gets its token.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = go::positive_duration)]
    timeout: Duration,

    #[command(flatten)]
    plan: PlanFlags,
}

pub async fn run(flags: ConvertFlags) -> Result<Outcome> {
    let mut plan = flags.plan.scan(Questions::default()).await?;
    let is_unattended = flags.plan.leader.find(&plan.client).await.lacks(&RENEWAL);
    if is_unattended && !flags.undo {
        bail!(
            "nothing was changed, since no {} runs; install the chart, on a managed cluster with \
             values-managed.yaml. If yours runs without a Lease, add --leader-elect=false",
            RENEWAL.name
        );
    }
    let (is_named, has_frozen) = (plan.is_named(), plan.pending().any(Row::is_frozen));
    plan.choose(|row| match row.users {
        None if flags.mounted => Intent::Refuse("cannot tell whether a Pod uses it".into()),
        _ if flags.mounted && !row.is_mounted() => {
            Intent::Ignore("no Pod or workload names it".into())
        }
        _ if flags.undo => undo_intent(row),
        _ => match flags.intent(row) {
            Intent::Do(_) if row.is_frozen() && row.facts().grant().is_none() && !is_named => {
                Intent::Spare(format!("name it to go ahead{}", restarts(row)))
            }
            intent => intent,
        },
    })?;
    if has_frozen && !flags.undo {
        output::remark(
            "A Pod that takes the token from a variable or through subPath sees no renewal \
             either, so it needs a restart within each lifetime. Mount the Secret whole instead.",
        );
    }
    if flags.undo { undo(flags, plan, is_unattended).await } else { convert(flags, plan).await }
}

impl ConvertFlags {
    fn intent(&self, row: &Row) -> Intent {
        let (facts, lifetime) = (row.facts(), duration::format(self.lifetime));
        let has_ended = facts.terms().expires.value().is_some_and(|end| end <= chrono::Utc::now());
        match (row.obstacle, &facts.token) {
            (_, Token::Renewed(_)) if facts.terms().lifetime == Setting::Is(self.lifetime) => {
                Intent::Ignore("it renews already".into())
            }
            _ if facts.is_invalidated() || has_ended => {
                Intent::Spare("it is disabled; `retire --undo` revives it".into())
            }
            (Some(Reason::Immutable), _) => {
                Intent::Refuse("the Secret is immutable; replace it with a new one".into())
            }
            (Some(Reason::Unverified), _) => {
                Intent::Refuse("cannot tell whether its account exists".into())
            }
            (Some(obstacle), _) => {
                Intent::Refuse(format!("a new token would not work ({obstacle})"))
            }
            (_, Token::Foreign(_) | Token::OtherKind) => Intent::Refuse(
                "its token was not issued for this Secret, and a new one may have other rights; \
                 create it again without its data"
                    .into(),
            ),
            (_, Token::Renewed(_)) => Intent::Do(format!(
                "change the lifetime to {lifetime}; a longer one applies from the next renewal"
            )),
            _ => Intent::Do(format!("convert to {lifetime} tokens{}", restarts(row))),
        }
    }
}

fn undo_intent(row: &Row) -> Intent {
    match row.facts() {
        facts if !facts.renews() && facts.grant().is_none() => {
            Intent::Ignore("it does not renew".into())
        }
        facts if facts.immutable && facts.grant().is_some() => {
            Intent::Refuse("the Secret is immutable; replace it with a new one".into())
        }
        _ => Intent::Do(format!("bring a permanent token back{}", restarts(row))),
    }
}

fn restarts(row: &Row) -> String {
    let Some(frozen) = row.users.as_ref().map(|users| &users.frozen).filter(|it| it.count > 0)
    else {
        return String::new();
    };
    let more = frozen.count - frozen.names.len();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    format!("; needs a restart of {}{more}", frozen.names.join(", "))
}

async fn convert(flags: ConvertFlags, mut plan: Plan) -> Result<Outcome> {
    if plan.pending().any(|row| row.facts().issued_to().is_some()) {
        WARNING.iter().for_each(output::remark);
    }
    if flags.plan.goes_ahead(&mut plan, "Convert")? {
        let lifetime = duration::format(flags.lifetime);
        plan.edit(&|_, secret| {
            secret.metadata.annotate(api::LIFETIME_ANNOTATION, Some(&lifetime));
            Ok(())
        })
        .await;
        plan.verify(flags.timeout, |row| {
            let grant = row.facts().grant().filter(|grant| grant.life() <= flags.lifetime)?;
            let until = expiry::format(grant.expires);
            works(
                row,
                format!(
                    "converted; its {} token works until {until}",
                    duration::format(grant.life())
                ),
            )
        })
        .await;
        // Left in place, the annotation would kill the token whenever a controller next starts.
        plan.edit(&|row, secret| {
            if SecretFacts::of(secret).secret.grant().is_some() {
                return Err(Error::Other(
                    "it renews, but its token could not be verified in time; run `audit`".into(),
                ));
            } else if !row.facts().renews() {
                secret.metadata.annotate(api::LIFETIME_ANNOTATION, None);
            }
            Ok(())
        })
        .await;
    }
    plan.finish(
        "not converted, and left as it was: the controller did not answer; `kubectl events` or \
         its log says why",
    )
}

async fn undo(flags: ConvertFlags, mut plan: Plan, is_unattended: bool) -> Result<Outcome> {
    if plan.pending().next().is_some() {
        output::remark(
            "This may be the very token that the Secret held before, so old copies of it may work \
             again.",
        );
    }
    if flags.plan.goes_ahead(&mut plan, "Stop renewing")? {
        let today = plan.client.now().date_naive();
        plan.edit(&|_, secret| {
            secret.metadata.annotate(api::LIFETIME_ANNOTATION, None);
            if is_unattended {
                secret.release(today);
            }
            Ok(())
        })
        .await;
        plan.verify(flags.timeout, |row| {
            row.facts().issued_to().and(works(row, "it has a permanent token".into()))
        })
        .await;
    }
    plan.finish(
        "the annotation is removed, but no token controller has written a permanent token yet",
    )
}

fn works(row: &Row, success: String) -> Option<Result<String, String>> {
    match row.state {
        Reason::Valid | Reason::Invalidated => Some(Ok(success)),
        Reason::Unverified => {
            Some(Err("it has a new token, but cannot tell whether that works; run `audit`".into()))
        }
        _ => None,
    }
}
