//! An audit for people: one line for each token.

use std::io::{self, Write};

use sa_audit::scan::{Origin, Row};
use sa_policy::{Lifespan, Reason, Time, expiry, privilege::Level};

use super::{Format, Report};
use crate::{commands::lookup::users_cell, output};

const WIDTH: usize = 120;
/// The first few, each with the width to which it may be cut. The narrow table has only those.
const COLUMNS: [(&str, usize); 8] = [
    ("NAMESPACE", 9),
    ("NAME", 12),
    ("ACCOUNT", 10),
    ("PRIVILEGE", usize::MAX),
    ("STATUS", usize::MAX),
    ("EXPIRES", usize::MAX),
    ("LAST-USED", usize::MAX),
    ("USED-BY", 14),
];
const WIDE_COLUMNS: [&str; 7] = [
    "AGE",
    "CREATED-BY",
    "CLEANER-DELETES",
    "PROTECTED-BY",
    "PRIVILEGE-VIA",
    "AUTHENTICATES-AS",
    "KEY",
];
/// The name matters most, since the next command needs it.
const CUT_FIRST: [&[usize]; 2] = [&[2, 7], &[0, 1]];

pub(super) fn write(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    let (is_wide, has_headers) = (report.flags.output == Format::Wide, !report.flags.no_headers);
    let headers =
        COLUMNS.iter().map(|(name, _)| *name).chain(WIDE_COLUMNS.into_iter().filter(|_| is_wide));
    let headers = has_headers.then(|| headers.map(String::from).collect());
    let lines = || {
        let line = |row| {
            cells(row, is_wide)
                .into_iter()
                .chain(is_wide.then(|| wide_cells(row, report.now)).into_iter().flatten())
        };
        headers
            .clone()
            .into_iter()
            .chain(report.found.rows.iter().map(move |row| Vec::from_iter(line(row))))
    };
    let first = usize::from(!report.scope.namespace.is_empty());
    let widths = (has_headers && !is_wide).then(|| fit(lines(), first));
    let cut = |(at, cell): (usize, String)| match &widths {
        Some(widths) => shorten(&cell, widths[at]),
        None => cell,
    };
    output::table(
        out,
        lines().map(|line| line.into_iter().enumerate().skip(first).map(cut).collect()),
    )
}

fn cells(row: &Row, is_wide: bool) -> [String; COLUMNS.len()] {
    let facts = row.facts();
    let privilege = match (row.privilege.level(), row.privilege.at_least) {
        (Some(level), _) => level.name(),
        (None, Level::High) => "high-or-more",
        (None, _) => "unknown",
    };
    let status = match row.state {
        _ if expiry::refused_attempt(facts).is_some() => "disabled,tried".into(),
        Reason::Valid => "works".into(),
        Reason::ForeignToken => "works,copied".into(),
        Reason::Invalidated => "disabled".into(),
        Reason::Empty => "empty".into(),
        Reason::Unverified => "unknown".into(),
        dead => format!("dead:{dead}"),
    };
    let date = facts.expires_at().map(|end| end.date_naive());
    let expires = match (facts.lifespan(), row.invalidates_on, date) {
        _ if row.state.is_dead() || row.state == Reason::Empty => "n/a".into(),
        (Some(Lifespan::Renewing), ..) => "renews".into(),
        (Some(Lifespan::Disabled), Some(day), _) if facts.grant().is_none() => day.to_string(),
        (_, Some(day), date) if facts.grant().is_none() && date.is_none_or(|date| day < date) => {
            format!("{day},if-idle")
        }
        (.., Some(date)) => date.to_string(),
        (Some(Lifespan::Permanent), ..) if row.knows_fate => "never".into(),
        _ => "unknown".into(),
    };
    let not_seen = if row.knows_last_use { "not-seen" } else { "unknown" };
    [
        row.key.namespace().into(),
        row.key.name().into(),
        row.secret.facts.account.as_ref().map_or("unknown", |account| account.name()).into(),
        privilege.into(),
        status,
        expires,
        row.last_used.map_or(not_seen.into(), |day| day.to_string()),
        users_cell(row, if is_wide { usize::MAX } else { 1 }),
    ]
}

fn wide_cells(row: &Row, now: Time) -> [String; WIDE_COLUMNS.len()] {
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    let never = if row.knows_fate { "never" } else { "unknown" };
    let creator = |origin| if origin == Origin::Auto { "kubernetes" } else { "user" };
    [
        row.facts()
            .created
            .map_or("unknown".into(), |created| format!("{}d", (now - created).num_days())),
        row.origin.map_or("unknown", creator).into(),
        row.deletes_on.map_or(never.into(), |day| day.to_string()),
        row.protected_by.as_ref().map_or("unknown".into(), |holders| or_none(holders.join(","))),
        or_none(row.privilege.via.first().map_or_default(|via| via.binding.clone())),
        row.authenticates_as.as_deref().unwrap_or("none").into(),
        row.key_id().unwrap_or("none").into(),
    ]
}

/// Widths that add up to no more than a line.
fn fit(lines: impl Iterator<Item = Vec<String>>, first: usize) -> [usize; COLUMNS.len()] {
    let mut widths = [0; COLUMNS.len()];
    for (at, cell) in lines.flat_map(|line| line.into_iter().enumerate().skip(first)) {
        widths[at] = widths[at].max(output::escape_controls(&cell).chars().count().min(WIDTH));
    }
    let room = WIDTH - output::PADDING * (COLUMNS.len() - first - 1);
    for columns in CUT_FIRST {
        while widths.iter().sum::<usize>() > room
            && let Some(&widest) = columns
                .iter()
                .filter(|at| widths[**at] > COLUMNS[**at].1)
                .max_by_key(|at| widths[**at])
        {
            widths[widest] -= 1;
        }
    }
    widths
}

/// Names often differ only at their ends, so the middle goes.
pub(super) fn shorten(cell: &str, width: usize) -> String {
    let characters = Vec::from_iter(output::escape_controls(cell).chars());
    if characters.len() <= width {
        return cell.into();
    }
    let (head, tail) =
        (&characters[..width - 1 - width / 3], &characters[characters.len() - width / 3..]);
    head.iter().chain(&['…']).chain(tail).collect()
}
