//! `reissue`: give token Secrets a token from the current key, after showing the plan.

mod swap;

use std::{io, time::Duration};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use sa_audit::scan::{Questions, Row};
use sa_cluster::{Secret, api, verifier};
use sa_controllers::RENEWAL;
use sa_policy::{Reason, health::Found};
use sa_runtime::{Client, Error, for_each};

use super::{
    lookup::{self, UsersFlags},
    plan::confirm,
};
use crate::{
    Outcome,
    flags::{CommandFlags, LeaderFlags, ScopeFlags, go},
    output::{self, Progress, count},
};

const NO_REVOKING: &str = "it works under the current key (a new key takes up to 15 s to be \
                           noticed); to revoke it, delete the Secret, and give any replacement a \
                           new name";

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["names", "dead", "key_id"]).required(true).multiple(true))]
pub struct ReissueFlags {
    #[command(flatten)]
    scope: ScopeFlags,

    /// Only tokens that will never work. One that is merely marked invalid is not dead.
    #[arg(long)]
    dead: bool,

    /// Only tokens signed with this key. `audit` lists the ids.
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    key_id: Option<String>,

    /// Act without asking.
    #[arg(short, long)]
    yes: bool,

    /// How long to wait when no further Secret gets its token.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = go::positive_duration)]
    timeout: Duration,

    #[command(flatten)]
    users: UsersFlags,

    #[command(flatten)]
    leader: LeaderFlags,

    #[command(flatten)]
    connection: CommandFlags,
}

struct Step {
    row: Row,
    action: Action,
}

/// What the Lease tells of our token controller.
enum Leader {
    SignsWith(String),
    CannotSign,
    Absent,
    /// It has no Lease, or none that we may read.
    Unknown,
}

impl Leader {
    fn key(&self) -> Option<&str> {
        if let Self::SignsWith(key) = self { Some(key) } else { None }
    }
}

#[derive(PartialEq, Eq)]
enum Action {
    /// The API server has confirmed that the token is dead.
    Repair,
    /// Copies of the token will stop working.
    Replace,
    /// The renewal controller is asked to act early.
    Renew,
    Refuse(String),
}

pub async fn run(flags: ReissueFlags) -> Result<Outcome> {
    let (connection, client) = &flags.connection.connect()?;
    let (scope, phrase) = flags.scope.resolve(connection);
    output::remark(format!("Looking at {phrase}"));

    let (mut found, _) = flags.users.scan(client, &scope, Questions::default()).await?;
    let announced = flags.leader.find(client).await;
    let leader = match announced.announces(api::KEY_ID_ANNOTATION) {
        Found::Is("") => Leader::CannotSign,
        Found::Is(key) => Leader::SignsWith(key.into()),
        Found::Missing => Leader::Absent,
        Found::Unknown => Leader::Unknown,
    };
    let (progress, renews) = (Progress::start(), !announced.lacks(&RENEWAL));
    if let Some(key_id) = &flags.key_id {
        check_key(client, key_id, &found.rows, leader.key().filter(|_| !flags.dead)).await?;
    }
    found.rows.retain(|row| {
        (!flags.dead || row.state.is_dead())
            && flags.key_id.as_ref().is_none_or(|id| row.key_id() == Some(id))
    });
    let (mut plan, total) = (Vec::new(), found.rows.len());
    let judge = async |row| Ok(Step { action: decide(client, &row, &leader, renews).await?, row });
    for_each(found.rows, judge, |step| {
        plan.push(step);
        progress.update("planning", plan.len(), Some(total));
    })
    .await?;
    drop(progress);
    plan.sort_by(|one, other| one.row.key.cmp(&other.row.key));

    let is_complete = lookup::report(&found.gaps, &[]);
    show(&plan, &leader)?;
    plan.retain(|step| !matches!(step.action, Action::Refuse(_)));
    if !plan.is_empty() && !flags.yes {
        confirm(&format!("Reissue {}", count(plan.len(), "token")))?;
    }
    let reissued =
        swap::carry_out(client, &scope, &plan, flags.timeout, leader.key().is_none()).await?;
    Ok(Outcome::of(false, reissued == total && is_complete))
}

/// A rotation retires the key next, so neither a typing error nor haste may pass for success.
async fn check_key(
    client: &Client,
    key_id: &str,
    rows: &[Row],
    current_key: Option<&str>,
) -> Result<()> {
    if current_key == Some(key_id) {
        bail!(
            "the controllers still sign with that key; switch keys first, and allow them 15 s to \
             notice"
        );
    }
    let in_use = rows.iter().any(|row| row.key_id() == Some(key_id));
    if !in_use
        && verifier::published_keys(client).await?.is_none_or(|keys| keys.get(key_id).is_none())
    {
        bail!(
            "no token here is under key {key_id:?}, and the API server publishes no such key; \
             `audit` lists the ids"
        );
    }
    Ok(())
}

async fn decide(
    client: &Client,
    row: &Row,
    leader: &Leader,
    renews: bool,
) -> Result<Action, Error> {
    let is_current = leader.key().is_some() && row.key_id() == leader.key();
    let refuse = |why: &str| Ok(Action::Refuse(why.into()));
    match (row.state, row.obstacle) {
        (Reason::Empty, _) => refuse("it has no token yet; `kubectl events` may say why"),
        (_, Some(Reason::Immutable)) => {
            refuse("the Secret is immutable; replace it with a new one")
        }
        (_, Some(Reason::Unverified)) => refuse("cannot tell whether its account exists"),
        (_, Some(obstacle)) => refuse(&format!("a new token would not work either ({obstacle})")),
        _ if row.facts().is_left_to_renewal() => match row.facts().is_invalidated() {
            true => refuse("its renewals have ended; `retire --undo` resumes them"),
            false if renews => Ok(Action::Renew),
            false => refuse(
                "it has a lifetime, and no token-renewal-controller runs; start one, or use \
                 `convert --undo`",
            ),
        },
        (Reason::Unverified, _) => refuse("cannot tell whether it works"),
        _ if matches!(leader, Leader::CannotSign) => {
            refuse("sa-controller-manager cannot sign at present; its log says why")
        }
        (state, _) if state.is_dead() => {
            // Had it worked, this would count as a use, so only tokens believed dead are tried.
            let stored = client.get::<Secret>(api::SECRETS, &row.key).await?;
            let token = stored.map(|stored| stored.token()).filter(|token| !token.is_empty());
            let Some(token) = token else { return refuse("it has changed meanwhile") };
            match verifier::review(client, &token, &[]).await? {
                None => refuse(
                    "cannot confirm that it is dead without permission to create tokenreviews",
                ),
                Some(review)
                    if review.user.is_some() || review.error.contains("marked invalid") =>
                {
                    refuse("it looks dead, but the API server accepts it")
                }
                Some(_) => Ok(Action::Repair),
            }
        }
        _ if matches!(leader, Leader::Absent) => refuse(
            "it is not dead, and no sa-controller-manager holds its Lease to replace it; if yours \
             runs without one, add --leader-elect=false",
        ),
        (Reason::Invalidated, _) if is_current => {
            refuse("it is only marked; to revive it, remove its invalid-since label")
        }
        (Reason::ForeignToken, _) if is_current => refuse(
            "it works, but was issued for another Secret or account; create this one again \
             without its data, which revokes nothing if it is a copy",
        ),
        _ if is_current => refuse(NO_REVOKING),
        _ => Ok(Action::Replace),
    }
}

fn show(plan: &[Step], leader: &Leader) -> io::Result<()> {
    if plan.is_empty() {
        output::remark("No token matches.");
        return Ok(());
    }
    let line = |Step { row, action }: &Step| {
        let action = match action {
            Action::Repair => "reissue".into(),
            Action::Replace if leader.key().is_none() => "reissue, unless it is under the \
                                                          controllers' current key; copies of it \
                                                          would stop working"
                .into(),
            Action::Replace if row.state == Reason::Invalidated => {
                "reissue; it stays refused until its invalid-since label is removed".into()
            }
            Action::Replace => "reissue; copies of the current token will stop working".into(),
            Action::Renew => "renew now; the earlier token lasts until it expires".into(),
            Action::Refuse(why) => format!("refuse: {why}"),
        };
        vec![
            row.key.namespace().into(),
            row.key.name().into(),
            row.state.to_string(),
            lookup::users_cell(row, 3),
            action,
        ]
    };
    let headers = ["NAMESPACE", "NAME", "REASON", "USED-BY", "PLAN"].map(String::from).to_vec();
    output::results(|out| output::table(out, [headers].into_iter().chain(plan.iter().map(line))))?;

    let working = plan.iter().filter(|step| step.action == Action::Replace).count();
    if working > 0 {
        output::remark(format!(
            "Warning: every copy of {} will stop working at once.",
            count(working, "working token")
        ));
    }
    if leader.key().is_none() && plan.iter().any(|step| step.action == Action::Repair) {
        output::remark(
            "No sa-controller-manager that fills tokens is known to lead. If none answers, dead \
             tokens are cleared for kube-controller-manager to fill.",
        );
    }
    Ok(())
}
