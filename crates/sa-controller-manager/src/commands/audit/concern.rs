//! The states that `--only` and `--fail-on` take, and the order of risk.

use std::cmp::Reverse;

use chrono::NaiveDate;
use clap::ValueEnum;
use sa_audit::scan::Row;
use sa_policy::{Lifespan, Reason, expiry, privilege::Level};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Concern {
    /// It may work, and has neither a lifetime nor an expiry date
    Permanent,
    /// It may work, and its privilege is high or critical
    Privileged,
    /// The token will never work
    Dead,
    /// The cleaner has invalidated it, or the cleaner or its expiry date soon will
    Expiring,
    /// It is disabled, and someone has tried it since
    Refused,
    /// It works, but was issued for another Secret or account
    Foreign,
    /// The Secret has no token
    Empty,
}

impl Concern {
    pub fn applies(self, row: &Row, horizon: NaiveDate) -> bool {
        let (facts, terms) = (row.facts(), row.facts().terms());
        match self {
            Self::Permanent => may_work(row) && facts.lifespan() == Some(Lifespan::Permanent),
            Self::Privileged => may_work(row) && row.privilege.at_least >= Level::High,
            Self::Dead => row.state.is_dead(),
            Self::Expiring if facts.is_invalidated() && terms.disabled_by.is_some() => false,
            Self::Expiring => {
                let date = terms.expires.value().map(|end| end.date_naive());
                row.state == Reason::Invalidated
                    || row.invalidates_on.into_iter().chain(date).any(|day| day <= horizon)
            }
            Self::Refused => expiry::refused_attempt(facts).is_some(),
            Self::Foreign => row.state == Reason::ForeignToken,
            Self::Empty => row.state == Reason::Empty,
        }
    }
}

fn may_work(row: &Row) -> bool {
    row.state.authenticates() != Some(false)
}

/// The riskiest sorts first: long-lived tokens that work, by their power; then broken ones; then those
/// that renew, and those that are disabled.
pub(super) fn risk(row: &Row) -> impl Ord + use<> {
    let lifespan = row.facts().lifespan();
    let group = match lifespan {
        _ if row.state.is_dead() || row.state == Reason::Empty => 1,
        _ if expiry::refused_attempt(row.facts()).is_some() => 1,
        _ if !may_work(row) => 3,
        Some(Lifespan::Renewing | Lifespan::Disabled) => 2,
        _ => 0,
    };
    let due = row.invalidates_on.unwrap_or(NaiveDate::MAX);
    (group, Reverse(row.privilege.at_least), lifespan == Some(Lifespan::Expiring), due)
}
