//! An audit for programs: JSON, YAML and CSV.

use std::io::{self, Write};

use sa_audit::{
    log,
    rbac::Via,
    scan::{Origin, Row},
};
use sa_policy::{Disabler, Lifespan, Time, duration, expiry, privilege::Level};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{Report, Rules};
use crate::output;

#[rustfmt::skip]
const CSV_COLUMNS: [&str; 25] = [
    "namespace", "name", "serviceAccount", "privilege", "privilegeVia", "lifespan", "lifetime", "expiresAt",
    "authenticates", "reason", "authenticatesAs", "createdAt", "ageDays", "lastUsed", "usedBy", "usedByCount",
    "copies", "callers", "disabledBy", "refusedAttemptOn", "origin", "protectedBy", "invalidatesOn", "deletesOn",
    "keyID",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document<'a> {
    scanned_at: String,
    cluster: &'a str,
    rules: Rules,
    incomplete: Vec<&'a str>,
    notes: Vec<&'a str>,
    audit_log: Option<Log<'a>>,
    #[serde(serialize_with = "one_by_one")]
    items: &'a Report<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Log<'a> {
    from: Option<String>,
    to: Option<String>,
    events: u64,
    skipped_lines: u64,
    stale_token_users: Vec<StaleUser<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StaleUser<'a> {
    namespace: &'a str,
    service_account: &'a str,
    callers: Vec<Caller<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item<'a> {
    namespace: &'a str,
    name: &'a str,
    service_account: Option<&'a str>,
    origin: Option<&'static str>,
    authenticates: Option<bool>,
    reason: String,
    authenticates_as: Option<&'a str>,
    #[serde(rename = "keyID")]
    key_id: Option<&'a str>,
    created_at: Option<String>,
    age_days: Option<i64>,
    lifespan: Option<&'static str>,
    lifetime: Option<String>,
    expires_at: Option<String>,
    disabled_by: Option<&'static str>,
    last_used: Option<String>,
    refused_attempt_on: Option<String>,
    privilege: Option<&'static str>,
    privilege_via: Vec<&'a Via>,
    used_by: Option<&'a [String]>,
    used_by_count: Option<usize>,
    copies: Option<&'a [String]>,
    copies_count: Option<usize>,
    callers: Option<Vec<Caller<'a>>>,
    protected_by: Option<&'a [String]>,
    invalidates_on: Option<String>,
    deletes_on: Option<String>,
    /// The date fields that are null because they could not be found out.
    unknown_dates: Vec<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Caller<'a> {
    user_agent: &'a str,
    #[serde(rename = "sourceIP")]
    source_ip: &'a str,
    requests: u64,
    last_seen: String,
}

impl<'a> Document<'a> {
    pub fn of(report: &'a Report<'a>) -> Self {
        let [incomplete, notes] = report.found.gaps.split(report.flags.needed());
        let audit_log = report.log.as_ref().map(|log| Log {
            from: log.span.map(|(first, _)| expiry::format(first)),
            to: log.span.map(|(_, last)| expiry::format(last)),
            events: log.events,
            skipped_lines: log.skipped_lines,
            stale_token_users: Vec::from_iter(log.stale.iter().map(|(account, found)| StaleUser {
                namespace: account.namespace(),
                service_account: account.name(),
                callers: callers(found),
            })),
        });
        let (scanned_at, rules) = (expiry::format(report.now), report.flags.rules);
        Self {
            scanned_at,
            cluster: &report.cluster,
            rules,
            incomplete,
            notes,
            audit_log,
            items: report,
        }
    }
}

fn one_by_one<S: Serializer>(report: &Report<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(report.items())
}

fn callers(callers: &[log::Caller]) -> Vec<Caller<'_>> {
    Vec::from_iter(callers.iter().map(|log::Caller { who, requests, last_seen }| Caller {
        user_agent: &who.user_agent,
        source_ip: &who.source_ip,
        requests: *requests,
        last_seen: expiry::format(*last_seen),
    }))
}

impl<'a> Item<'a> {
    pub fn new(row: &'a Row, now: Time) -> Self {
        let (facts, users) = (row.facts(), row.users.as_ref().map(|users| &users.all));
        let [last_used, refused_attempt_on, invalidates_on, deletes_on] =
            [row.last_used, expiry::refused_attempt(facts), row.invalidates_on, row.deletes_on]
                .map(|day| day.map(|day| day.to_string()));
        let dates = [
            ("lastUsed", row.knows_last_use),
            ("invalidatesOn", row.knows_fate || invalidates_on.is_some()),
            ("deletesOn", row.knows_fate),
        ];
        Self {
            unknown_dates: dates
                .into_iter()
                .filter(|(_, known)| !known)
                .map(|(name, _)| name)
                .collect(),
            namespace: row.key.namespace(),
            name: row.key.name(),
            service_account: row.secret.facts.account.as_ref().map(|account| account.name()),
            origin: row.origin.map(|origin| if origin == Origin::Auto { "auto" } else { "manual" }),
            authenticates: row.state.authenticates(),
            reason: row.state.to_string(),
            authenticates_as: row.authenticates_as.as_deref(),
            key_id: row.key_id(),
            created_at: facts.created.map(expiry::format),
            age_days: facts.created.map(|created| (now - created).num_days()),
            lifespan: facts.lifespan().map(Lifespan::name),
            lifetime: facts.terms().lifetime.value().map(duration::format),
            expires_at: facts.expires_at().map(expiry::format),
            disabled_by: facts.terms().disabled_by.map(Disabler::name),
            last_used,
            refused_attempt_on,
            privilege: row.privilege.level().map(Level::name),
            privilege_via: row.privilege.via.iter().map(|via| &**via).collect(),
            used_by: users.map(|users| &*users.names),
            used_by_count: users.map(|users| users.count),
            copies: row.copies.as_ref().map(|copies| &*copies.names),
            copies_count: row.copies.as_ref().map(|copies| copies.count),
            callers: row.callers.as_deref().map(callers),
            protected_by: row.protected_by.as_deref(),
            invalidates_on,
            deletes_on,
        }
    }
}

pub(super) fn csv(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    let mut write = || {
        let mut writer = csv::Writer::from_writer(&mut *out);
        if !report.flags.no_headers {
            writer.write_record(CSV_COLUMNS)?;
        }
        for item in report.items() {
            let item = serde_json::json!(item);
            writer.write_record(CSV_COLUMNS.map(|column| as_text(&cell(&item[column]))))?;
        }
        csv::Result::Ok(writer.flush()?)
    };
    // The kind tells a reader that has stopped early from a failure.
    write().map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join(" | "),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().map(|(name, it)| format!("{name}: {}", cell(it))))
                .join(", ")
        }
        other => other.to_string(),
    }
}

/// A spreadsheet runs a cell that begins like a formula, and some split cells at a semicolon.
fn as_text(cell: &str) -> String {
    let starts_formula =
        |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    let guard = |part: &str| if starts_formula(part) { format!("'{part}") } else { part.into() };
    Vec::from_iter(output::escape_controls(cell).split(';').map(guard)).join(";")
}
