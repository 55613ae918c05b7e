//! `audit`: the state, the power and the users of every token Secret. It changes nothing, and uses no token.

mod concern;
mod item;
mod summary;
mod table;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use chrono::NaiveDate;
use clap::{Args, ValueEnum};
use concern::Concern;
use item::{Document, Item};
use sa_audit::{
    log::Coverage,
    scan::{Forecasting, Questions, Row, Scan, Scope, Topic},
};
use sa_policy::Time;
use serde::Serialize;

use super::lookup::{self, UsersFlags};
use crate::{
    Outcome,
    flags::{CleanUpPeriod, CommandFlags, JwksFlag, ScopeFlags, delta, go},
    output,
};

#[derive(Args)]
pub struct AuditFlags {
    #[command(flatten)]
    scope: ScopeFlags,

    /// How the results are written.
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    /// Print the rows alone, and cut no name short.
    #[arg(long)]
    no_headers: bool,

    /// Whose cleaner the forecast is for.
    #[arg(long, default_value = "stock")]
    rules: Rules,

    #[command(flatten)]
    period: CleanUpPeriod,

    /// Show only the tokens that are in one of these states.
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    only: Vec<Concern>,

    /// Exit with 3 if any token that is shown is in one of these states.
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    fail_on: Vec<Concern>,

    /// How soon a token must end to count as expiring.
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = go::duration)]
    expiring_within: Duration,

    #[command(flatten)]
    jwks: JwksFlag,

    #[command(flatten)]
    users: UsersFlags,

    #[command(flatten)]
    connection: CommandFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Csv,
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Rules {
    /// kube-controller-manager's: only Pods protect a token
    Stock,
    /// sa-controller-manager's: so do workload templates and the keep annotation
    Ours,
}

/// One audit's findings.
struct Report<'a> {
    flags: &'a AuditFlags,
    found: Scan,
    log: Option<Coverage>,
    /// The API server's `host:port`.
    cluster: String,
    scope: Scope,
    now: Time,
    /// The last day on which an end counts as soon.
    horizon: NaiveDate,
}

pub async fn run(flags: AuditFlags) -> Result<Outcome> {
    let keys = flags.jwks.load()?;
    let (connection, client) = flags.connection.connect()?;
    let (scope, phrase) = flags.scope.resolve(&connection);
    let rules = if flags.rules == Rules::Stock { "stock" } else { "ours" };
    output::remark(format!("Auditing {phrase}, with --rules={rules}"));
    if flags.output == Format::Name && flags.only.is_empty() && !flags.fail_on.is_empty() {
        output::remark(
            "Warning: --fail-on does not filter, so every Secret is listed. Add --only.",
        );
    }

    let forecasting =
        Some(Forecasting { period: flags.period.get(), stock_rules: flags.rules == Rules::Stock });
    let questions =
        Questions { forecasting, keys, tracking: true, privilege: true, ..Questions::default() };
    let (mut found, log) = flags.users.scan(&client, &scope, questions).await?;
    let now = client.now();
    let horizon = (now + delta(flags.expiring_within)).date_naive();
    let has_any =
        |concerns: &[Concern], row: &Row| concerns.iter().any(|it| it.applies(row, horizon));
    found.rows.retain(|row| flags.only.is_empty() || has_any(&flags.only, row));
    found.rows.sort_by_cached_key(concern::risk);

    let report =
        Report { flags: &flags, found, log, cluster: connection.host(), scope, now, horizon };
    output::results(|out| report.write(out))?;
    let is_complete = lookup::report(&report.found.gaps, flags.needed());
    Ok(Outcome::of(report.found.rows.iter().any(|row| has_any(&flags.fail_on, row)), is_complete))
}

impl AuditFlags {
    /// The optional topics that a flag asks about.
    fn needed(&self) -> &[Topic] {
        let asks =
            [&self.only, &self.fail_on].iter().any(|states| states.contains(&Concern::Privileged));
        if asks { &[Topic::Privilege] } else { &[] }
    }
}

impl Report<'_> {
    fn items(&self) -> impl Iterator<Item = Item<'_>> {
        self.found.rows.iter().map(|row| Item::new(row, self.now))
    }

    fn write(&self, mut out: &mut dyn Write) -> io::Result<()> {
        match self.flags.output {
            Format::Json => output::json(out, &Document::of(self)),
            Format::Yaml => {
                serde_saphyr::to_io_writer(&mut out, &Document::of(self)).map_err(io::Error::other)
            }
            Format::Csv => item::csv(out, self),
            Format::Name => self
                .found
                .rows
                .iter()
                .try_for_each(|row| writeln!(out, "secret/{}", row.key.name())),
            Format::Table | Format::Wide if self.found.rows.is_empty() => {
                output::remark(if self.flags.only.is_empty() {
                    "No token Secrets found."
                } else {
                    "No token Secret is in such a state."
                });
                summary::stale_users(out, self)
            }
            Format::Table | Format::Wide if self.flags.no_headers => table::write(out, self),
            Format::Table | Format::Wide => {
                table::write(out, self).and_then(|()| summary::write(out, self))
            }
        }
    }
}
