//! What the commands that change tokens share: show a plan, ask, write, and verify by a new scan.

pub mod write;

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;
use sa_audit::scan::{Questions, Row, Scan, Scope, scan};
use sa_runtime::{Client, Key};
use tokio::time::{Instant, sleep};

use super::lookup::{self, UsersFlags};
use crate::{
    Outcome, Usage,
    flags::{CommandFlags, LeaderFlags, ScopeFlags},
    output::{self, Progress, count},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct PlanFlags {
    #[command(flatten)]
    scope: ScopeFlags,

    /// Act without asking.
    #[arg(short, long)]
    yes: bool,

    /// Show the plan, and change nothing.
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    users: UsersFlags,

    #[command(flatten)]
    pub leader: LeaderFlags,

    #[command(flatten)]
    connection: CommandFlags,
}

pub enum Intent {
    Do(String),
    /// The flags do not choose it, or it is as they ask already. It is shown only if it was named.
    Ignore(String),
    /// It is left alone on purpose.
    Spare(String),
    /// It cannot be done, so the command is incomplete.
    Refuse(String),
}

pub struct Plan {
    pub client: Client,
    pub scope: Scope,
    /// After `choose`, only the rows that are to be changed.
    pub found: Scan,
    /// What became of each of those, once that is known.
    results: BTreeMap<Key, Result<String, String>>,
    /// How many token Secrets the scope holds.
    scanned: usize,
    is_complete: bool,
}

impl PlanFlags {
    pub async fn scan(&self, questions: Questions) -> Result<Plan> {
        if !self.scope.is_explicit() {
            bail!(Usage("say which tokens: give names, -l, -n or -A".into()));
        }
        let (connection, client) = self.connection.connect()?;
        let (scope, phrase) = self.scope.resolve(&connection);
        output::remark(format!("Looking at {phrase}"));
        let (found, _) = self.users.scan(&client, &scope, questions).await?;
        let is_complete = lookup::report(&found.gaps, &[]);
        let scanned = found.rows.len();
        Ok(Plan { client, scope, found, results: BTreeMap::new(), scanned, is_complete })
    }

    /// Asks, unless a flag has answered. False if there is nothing to carry out.
    pub fn goes_ahead(&self, plan: &mut Plan, verb: &str) -> Result<bool> {
        if self.dry_run {
            plan.found.rows.clear();
            output::remark("Nothing was changed, since this is a dry run.");
        } else if !self.yes && !plan.found.rows.is_empty() {
            confirm(&format!("{verb} {}", count(plan.found.rows.len(), "token")))?;
        }
        Ok(!plan.found.rows.is_empty())
    }
}

impl Plan {
    pub fn is_named(&self) -> bool {
        !self.scope.names.is_empty()
    }

    /// Shows what would happen to each token, and keeps those that are to be changed.
    pub fn choose(&mut self, intent: impl Fn(&Row) -> Intent) -> io::Result<()> {
        let (mut lines, is_named) = (Vec::new(), self.is_named());
        self.found.rows.retain(|row| {
            let intent = intent(row);
            self.is_complete &= !matches!(intent, Intent::Refuse(_));
            let text = match &intent {
                Intent::Do(text) => text.clone(),
                Intent::Ignore(_) if !is_named => return false,
                Intent::Ignore(why) | Intent::Spare(why) => format!("leave: {why}"),
                Intent::Refuse(why) => format!("refuse: {why}"),
            };
            lines.push(vec![
                row.key.namespace().into(),
                row.key.name().into(),
                lookup::users_cell(row, 3),
                text,
            ]);
            matches!(intent, Intent::Do(_))
        });
        if lines.is_empty() {
            output::remark("No token needs that.");
            return Ok(());
        }
        let headers = ["NAMESPACE", "NAME", "USED-BY", "PLAN"].map(String::from).to_vec();
        output::results(|out| output::table(out, [headers].into_iter().chain(lines)))
    }

    /// The rows that have no result yet.
    pub fn pending(&self) -> impl Iterator<Item = &Row> {
        self.found.rows.iter().filter(|row| !self.results.contains_key(&row.key))
    }

    /// Scans until `judge` has a result for every row, or has had no new one for `patience`.
    pub async fn verify(
        &mut self,
        patience: Duration,
        judge: impl Fn(&Row) -> Option<Result<String, String>>,
    ) {
        // The change may have been to the very labels that were selected.
        let scope = Scope { selector: None, ..self.scope.clone() };
        let (progress, mut progressed) = (Progress::start(), Instant::now());
        while self.pending().next().is_some() {
            let (started, before) = (Instant::now(), self.results.len());
            let now = scan(&self.client, &scope, Questions::default(), &|_, _, _| {}).await;
            let result = |row: &Row| match now.as_ref().map(|now| now.row(&row.key)) {
                Ok(Some(now)) if now.secret.uid == row.secret.uid => judge(now),
                Ok(_) => Some(Err("the Secret was deleted meanwhile".into())),
                Err(error) => {
                    Some(Err(format!("it was changed, but cannot tell the result: {error}")))
                }
            };
            let results = Vec::from_iter(
                self.pending().filter_map(|row| Some((row.key.clone(), result(row)?))),
            );
            self.results.extend(results);
            progress.update("verifying", self.results.len(), Some(self.found.rows.len()));
            if self.results.len() > before {
                progressed = Instant::now();
            } else if started - progressed >= patience {
                return;
            }
            if self.pending().next().is_some() {
                sleep(started.elapsed().max(POLL_INTERVAL)).await;
            }
        }
    }

    /// `failure` is said of each row that still has no result.
    pub fn finish(self, failure: &str) -> Result<Outcome> {
        let result = |row: &Row| self.results.get(&row.key).cloned().unwrap_or(Err(failure.into()));
        let line = |row: &Row| {
            vec![format!("{}:", row.key), result(row).unwrap_or_else(|problem| problem)]
        };
        output::results(|out| output::table(out, self.found.rows.iter().map(line)))?;
        Ok(Outcome::of(
            false,
            self.is_complete && self.found.rows.iter().all(|row| result(row).is_ok()),
        ))
    }
}

pub fn confirm(question: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        bail!(Usage(
            "nothing was changed; there is no terminal to confirm on, so add --yes to go ahead"
                .into()
        ));
    }
    eprint!("{question}? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        bail!("nothing was changed");
    }
    Ok(())
}
