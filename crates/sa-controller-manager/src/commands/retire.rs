//! `retire`: disable tokens in a way that can be undone, and delete those that nobody has missed.

use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{NaiveDate, SubsecRound};
use clap::{ArgGroup, Args};
use sa_audit::scan::{Questions, Row};
use sa_cluster::{Secret, SecretFacts, api};
use sa_controllers::EXPIRY;
use sa_policy::{
    Disabler, Setting, Time, Token, TokenSecret, cleanup,
    expiry::{self, Deletion, Verdict},
};
use sa_runtime::{Client, Error, Facts, MetaOnly};

use super::plan::{Intent, PlanFlags};
use crate::{
    Outcome, Usage,
    flags::{delta, go},
    output,
};

#[derive(Args)]
#[command(group = ArgGroup::new("how").args(["due", "undo", "delete"]))]
pub struct RetireFlags {
    /// Have them expire on this UTC date, or at this RFC 3339 time, instead of now.
    #[arg(long, value_name = "DATE", value_parser = whole_seconds, conflicts_with_all = ["due", "delete"])]
    on: Option<Time>,

    /// Only tokens that have not been used for this long, such as 90d.
    #[arg(long, value_name = "DURATION", value_parser = go::positive_duration, conflicts_with = "undo")]
    unused_for: Option<Duration>,

    /// Only tokens whose expiry date has passed. For a cluster that runs no token-expiry-controller.
    #[arg(long)]
    due: bool,

    /// Revive those that `retire` disabled or, with --on, remove that date. One that is named is revived
    /// whoever disabled it, and loses any date.
    #[arg(long)]
    undo: bool,

    /// Delete those that have been disabled for a week, with no attempt to use them since.
    #[arg(long)]
    delete: bool,

    #[command(flatten)]
    plan: PlanFlags,
}

/// What the plan is made on, besides the flags.
struct Retirement<'a> {
    flags: &'a RetireFlags,
    now: Time,
    tracked_since: Option<NaiveDate>,
    is_named: bool,
}

pub async fn run(flags: RetireFlags) -> Result<Outcome> {
    if !flags.undo && flags.on.is_some_and(|end| end <= chrono::Utc::now()) {
        bail!(Usage(
            "--on is in the past; give a later date, or leave it out to retire now".into()
        ));
    }
    let mut plan = flags
        .plan
        .scan(Questions { tracking: flags.unused_for.is_some(), ..Questions::default() })
        .await?;
    let (now, tracked_since) = (plan.client.now(), plan.found.tracked_since.known());
    let retirement = Retirement { flags: &flags, now, tracked_since, is_named: plan.is_named() };
    plan.choose(|row| retirement.intent(row))?;
    if !flags.undo
        && flags.on.is_some()
        && flags.plan.leader.find(&plan.client).await.lacks(&EXPIRY)
    {
        output::remark(format!(
            "Warning: no {} runs, so nothing will happen on that date. Install the chart, or run \
             `retire --due` then.",
            EXPIRY.name
        ));
    }
    let verb = if flags.undo {
        "Revive"
    } else if flags.delete {
        "Delete"
    } else {
        "Retire"
    };
    if flags.plan.goes_ahead(&mut plan, verb)? {
        if flags.delete {
            plan.each(async |client, row| delete(client, row).await).await;
        } else {
            plan.edit(&|_, secret| retirement.change(secret)).await;
            plan.verify(Duration::ZERO, |row| retirement.result(row).map(Ok)).await;
        }
    }
    plan.finish("the change did not last; look for a webhook or a GitOps tool that undoes it")
}

impl Retirement<'_> {
    fn intent(&self, row: &Row) -> Intent {
        let (facts, flags) = (row.facts(), self.flags);
        match self.is_unused(facts) {
            _ if flags.undo => return self.undoing(facts),
            _ if flags.due && expiry::decide(facts, self.now) != Verdict::Expire => {
                return Intent::Ignore("it is not due".into());
            }
            Some(true) => {}
            Some(false) => {
                return Intent::Ignore("it is not that old, or was used more recently".into());
            }
            None if facts.grant().is_some() => {
                return Intent::Ignore("the use of a renewing token is not recorded".into());
            }
            None => return Intent::Spare("cannot tell for how long it has gone unused".into()),
        }
        let intent = if flags.delete { self.deletion(facts) } else { self.disabling(facts) };
        if !matches!(intent, Intent::Do(_)) || self.is_named || flags.due {
            intent
        } else if row.users.is_none() {
            Intent::Refuse("cannot tell whether a Pod uses it; name it to go ahead".into())
        } else if row.is_mounted() {
            Intent::Spare("a Pod or workload names it; `convert` it, or name it to go ahead".into())
        } else if row.is_held_elsewhere() && flags.on.is_none() {
            Intent::Spare(
                "it has a copy or a caller; give it a date, or name it to go ahead".into(),
            )
        } else {
            intent
        }
    }

    /// True if the flags do not ask.
    fn is_unused(&self, facts: &TokenSecret) -> Option<bool> {
        let Some(period) = self.flags.unused_for else { return Some(true) };
        cleanup::is_unused(facts, delta(period), self.tracked_since, self.now)
    }

    /// Whether `--undo` revives it, and whether it removes its date.
    fn undoes(&self, facts: &TokenSecret) -> (bool, bool) {
        let (terms, is_disabled) = (facts.terms(), facts.is_invalidated());
        match (self.flags.on, terms.expires.value()) {
            (Some(on), date) => {
                (date == Some(on) && terms.disabled_by == Some(Disabler::Expiry), date == Some(on))
            }
            _ if self.is_named => (is_disabled, terms.expires != Setting::Absent),
            (_, date) => (
                terms.disabled_by == Some(Disabler::Retire)
                    && date.is_none_or(|end| end > self.now),
                false,
            ),
        }
    }

    fn undoing(&self, facts: &TokenSecret) -> Intent {
        match self.undoes(facts) {
            (true, true) => Intent::Do("revive, and remove its expiry date".into()),
            (true, false) => Intent::Do("revive".into()),
            (false, true) => Intent::Do("remove its expiry date".into()),
            _ if self.flags.on.is_some() => Intent::Ignore("it does not have that date".into()),
            _ if facts.is_invalidated() => Intent::Spare(
                "a date, a cleaner or a label disabled it; name it to revive it".into(),
            ),
            _ if facts.terms().expires.value().is_some() => {
                Intent::Spare("to remove its date, name it or give that date with --on".into())
            }
            _ => Intent::Ignore("it is not retired".into()),
        }
    }

    fn disabling(&self, facts: &TokenSecret) -> Intent {
        let (terms, on) = (facts.terms(), self.flags.on);
        // One that a date disabled can be given a later date, or be disabled for good.
        let is_ours_to_change = terms.disabled_by == Some(Disabler::Expiry) && self.is_named;
        match (&facts.token, on) {
            _ if facts.is_invalidated() && !is_ours_to_change => {
                Intent::Ignore("it is disabled already".into())
            }
            (Token::Foreign(_) | Token::OtherKind, _) => Intent::Refuse(
                "its token was not issued for this Secret, so disabling this one would not stop \
                 it; `inspect` says what it depends on"
                    .into(),
            ),
            (_, Some(end)) => match terms.expires.value() {
                Some(set) if set == end || (set < end && !self.is_named) => {
                    Intent::Ignore(format!("it expires at {} already", expiry::format(set)))
                }
                _ if facts.is_invalidated() => {
                    Intent::Do(format!("revive, and {}", ending(facts, end)))
                }
                _ => Intent::Do(ending(facts, end)),
            },
            (Token::Renewed(grant), None) => Intent::Do(format!(
                "end the renewals; its token works until {}, unless the Secret is deleted",
                expiry::format(grant.expires)
            )),
            _ => Intent::Do("disable now".into()),
        }
    }

    fn deletion(&self, facts: &TokenSecret) -> Intent {
        let keep = if self.is_named { Intent::Refuse } else { Intent::Spare };
        match expiry::deletion(facts, self.now) {
            Deletion::Allowed => Intent::Do("delete for good".into()),
            Deletion::NotDisabled if self.is_named => {
                keep("it is not disabled; retire it first".into())
            }
            Deletion::NotDisabled => Intent::Ignore(String::new()),
            Deletion::NotBefore(day) => {
                keep(format!("it has not been disabled for a week; try from {day}"))
            }
            Deletion::Attempted(day) => keep(format!("someone tried to use it on {day}")),
            Deletion::CannotTell => {
                keep("cannot tell whether anyone still tries it; delete it with kubectl".into())
            }
        }
    }

    fn change(&self, secret: &mut Secret) -> Result<(), Error> {
        let live = SecretFacts::of(secret).secret;
        let is_still_due =
            expiry::decide(&live, self.now) == Verdict::Expire || live.is_invalidated();
        if self.is_unused(&live) != Some(true) || (self.flags.due && !is_still_due) {
            return Err(Error::Other(
                "it has been used or changed since the plan, so it was left alone".into(),
            ));
        } else if self.flags.undo {
            let (revives, removes_date) = self.undoes(&live);
            revives.then(|| secret.enable());
            removes_date.then(|| secret.metadata.annotate(api::EXPIRES_ANNOTATION, None));
        } else if let Some(end) = self.flags.on {
            secret.metadata.annotate(api::EXPIRES_ANNOTATION, Some(&expiry::format(end)));
            (live.terms().disabled_by == Some(Disabler::Expiry)).then(|| secret.enable());
        } else {
            secret.disable(
                if self.flags.due { Disabler::Expiry } else { Disabler::Retire },
                self.now.date_naive(),
            );
        }
        Ok(())
    }

    /// Showing the token to the API server would count as an attempt, so this goes by the Secret.
    fn result(&self, row: &Row) -> Option<String> {
        let facts = row.facts();
        match (self.flags.on, facts.terms().expires.value(), facts.grant()) {
            _ if self.flags.undo => (self.undoes(facts) == (false, false)).then(|| "undone".into()),
            (Some(end), set, _) => {
                (set == Some(end)).then(|| format!("set to {}", ending(facts, end)))
            }
            _ if !facts.is_invalidated() => None,
            (.., Some(grant)) => Some(format!(
                "no longer renewed; its token works until {}",
                expiry::format(grant.expires)
            )),
            _ => Some("disabled; it is refused within 10 s, and --undo revives it".into()),
        }
    }
}

fn whole_seconds(text: &str) -> Result<Time, String> {
    expiry::parse(text).map(|time| time.trunc_subsecs(0))
}

/// No date reaches a short-lived token that has been issued already.
fn ending(facts: &TokenSecret, end: Time) -> String {
    match facts.grant().filter(|grant| grant.expires > end) {
        Some(grant) => format!(
            "stop renewing; its token works past that date, until {}, unless the Secret is deleted",
            expiry::format(grant.expires)
        ),
        None => format!("expire at {}", expiry::format(end)),
    }
}

/// An attempt changes the Secret's labels, so only the very version that was judged is deleted.
async fn delete(client: &Client, row: &Row) -> Result<Option<String>, Error> {
    let api = client.api::<MetaOnly>(api::SECRETS, row.key.namespace());
    match api.delete(row.key.name(), &row.secret.delete_params()).await.map_err(Error::from) {
        Ok(reply) if reply.as_ref().left().is_some_and(|held| held.metadata.terminating()) => {
            Ok(Some("being deleted; a finalizer holds it".into()))
        }
        Err(error) if error.code() == Some(409) => Err(Error::Other(
            "it has been used or changed since the plan, so it was left alone".into(),
        )),
        Err(error) if !error.proves_absent(api::SECRETS, &row.key) => Err(error),
        _ => Ok(Some("deleted".into())),
    }
}
