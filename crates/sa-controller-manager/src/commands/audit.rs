//! `audit`: the state and fate of every token Secret. It changes nothing, and uses no token.

mod item;
mod summary;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use chrono::NaiveDate;
use clap::{Args, ValueEnum};
use item::Item;
use sa_audit::scan::{Forecasting, Row, Scan, scan};
use sa_policy::Reason;
use serde::Serialize;

use crate::{
    Outcome,
    flags::{CleanUpPeriod, CommandFlags, ScopeFlags, delta, go},
    output::{self, Progress},
};

#[derive(Args)]
pub struct AuditFlags {
    #[command(flatten)]
    scope: ScopeFlags,

    /// How the results are written.
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    /// Print the table's rows alone.
    #[arg(long)]
    no_headers: bool,

    /// Whose cleaner the forecast is for.
    #[arg(long, default_value = "stock")]
    rules: Rules,

    #[command(flatten)]
    period: CleanUpPeriod,

    /// Exit with 3 if any token is in one of these states.
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    fail_on: Vec<Concern>,

    /// How soon a token must be invalidated to count as expiring.
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = go::duration)]
    expiring_within: Duration,

    #[command(flatten)]
    connection: CommandFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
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

/// What may need attention, the most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Concern {
    /// The token will never work
    Dead,
    /// The cleaner has invalidated it, or soon will
    Expiring,
    /// It works, but was issued for another Secret or account
    Foreign,
    /// The Secret has no token
    Empty,
}

impl Concern {
    fn applies(self, row: &Row, horizon: NaiveDate) -> bool {
        match self {
            Self::Dead => row.state.is_dead(),
            Self::Expiring => {
                row.state == Reason::Invalidated
                    || row.invalidates_on.is_some_and(|day| day <= horizon)
            }
            Self::Foreign => row.state == Reason::ForeignToken,
            Self::Empty => row.state == Reason::Empty,
        }
    }
}

#[derive(Serialize)]
struct Document<'a> {
    rules: Rules,
    incomplete: Vec<&'a String>,
    items: Vec<Item<'a>>,
}

pub async fn run(flags: AuditFlags) -> Result<Outcome> {
    let (connection, client) = flags.connection.connect()?;
    let (scope, phrase) = flags.scope.resolve(&connection);
    let rules = if flags.rules == Rules::Stock { "stock" } else { "ours" };
    output::remark(format!("Auditing {phrase}, with --rules={rules}"));

    let forecasting =
        Forecasting { period: flags.period.get(), stock_rules: flags.rules == Rules::Stock };
    let progress = Progress::start();
    let advance = |stage, done, total| progress.update(stage, done, total);
    let mut found = scan(&client, &scope, Some(forecasting), &advance).await?;
    drop(progress);

    let horizon = (client.now() + delta(flags.expiring_within)).date_naive();
    found.rows.sort_by_cached_key(|row| {
        let concern =
            Concern::value_variants().iter().position(|concern| concern.applies(row, horizon));
        let due = row.invalidates_on.unwrap_or(NaiveDate::MAX);
        (concern.unwrap_or(usize::MAX), row.state == Reason::Valid, due)
    });
    output::results(|out| flags.write(out, &found, &scope.namespace, horizon))?;
    found.gaps.iter().for_each(|gap| output::remark(format!("incomplete: {gap}")));

    let fails = |row: &Row| flags.fail_on.iter().any(|concern| concern.applies(row, horizon));
    Ok(Outcome::of(found.rows.iter().any(fails), found.gaps.is_empty()))
}

impl AuditFlags {
    fn write(
        &self,
        mut out: &mut dyn Write,
        found: &Scan,
        namespace: &str,
        horizon: NaiveDate,
    ) -> io::Result<()> {
        let items = found.rows.iter().map(Item::from);
        let document = || Document {
            rules: self.rules,
            incomplete: found.gaps.iter().collect(),
            items: items.clone().collect(),
        };
        match self.output {
            Format::Json => output::json(out, &document()),
            Format::Yaml => {
                serde_saphyr::to_io_writer(&mut out, &document()).map_err(io::Error::other)
            }
            Format::Name => {
                found.rows.iter().try_for_each(|row| writeln!(out, "secret/{}", row.key.name()))
            }
            Format::Table | Format::Wide if found.rows.is_empty() => {
                output::remark("No token Secrets found.");
                Ok(())
            }
            Format::Table | Format::Wide => {
                let width = if self.output == Format::Wide { item::WIDE } else { item::NARROW };
                let columns = usize::from(!namespace.is_empty())..width;
                let headers = (!self.no_headers).then(|| item::HEADERS.map(String::from));
                let lines = headers.into_iter().chain(items.map(Item::cells));
                output::table(out, lines.map(|cells| cells[columns.clone()].to_vec()))?;
                let summary = || summary::write(out, found, namespace, self.rules, horizon);
                (!self.no_headers).then(summary).unwrap_or(Ok(()))
            }
        }
    }
}
