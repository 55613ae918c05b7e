//! One token Secret, as a JSON item and as a table row.

use sa_audit::scan::{Origin, Row};
use serde::Serialize;

pub(super) const HEADERS: [&str; WIDE] = [
    "NAMESPACE",
    "NAME",
    "ACCOUNT",
    "ORIGIN",
    "WORKS",
    "REASON",
    "LAST-USED",
    "INVALIDATES",
    "DELETES",
    "PROTECTED-BY",
    "AUTHENTICATES-AS",
    "KEY",
];
pub(super) const NARROW: usize = 9;
pub(super) const WIDE: usize = 12;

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
    last_used: Option<String>,
    protected_by: Option<&'a [String]>,
    invalidates_on: Option<String>,
    deletes_on: Option<String>,
    /// The date fields that are null because they could not be found out.
    unknown_dates: Vec<&'static str>,
}

impl<'a> From<&'a Row> for Item<'a> {
    fn from(row: &'a Row) -> Self {
        let [last_used, invalidates_on, deletes_on] =
            [row.last_used, row.invalidates_on, row.deletes_on]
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
            service_account: row.account.as_ref().map(|account| account.name()),
            origin: row.origin.map(|origin| if origin == Origin::Auto { "auto" } else { "manual" }),
            authenticates: row.state.authenticates(),
            reason: row.state.to_string(),
            authenticates_as: row.authenticates_as.as_deref(),
            key_id: row.key_id.as_deref(),
            last_used,
            protected_by: row.protected_by.as_deref(),
            invalidates_on,
            deletes_on,
        }
    }
}

impl Item<'_> {
    /// `-` is for what does not apply, and `?` for what could not be found out.
    pub fn cells(self) -> [String; WIDE] {
        let protected_by = self.protected_by.map(|holders| holders.join(","));
        let or_else = |field| if self.unknown_dates.contains(&field) { "?" } else { "" };
        [
            self.namespace,
            self.name,
            self.service_account.unwrap_or("?"),
            self.origin.unwrap_or("?"),
            self.authenticates.map_or("?", |works| if works { "yes" } else { "no" }),
            &self.reason,
            self.last_used.as_deref().unwrap_or(or_else("lastUsed")),
            self.invalidates_on.as_deref().unwrap_or(or_else("invalidatesOn")),
            self.deletes_on.as_deref().unwrap_or(or_else("deletesOn")),
            protected_by.as_deref().unwrap_or("?"),
            self.authenticates_as.unwrap_or_default(),
            self.key_id.unwrap_or_default(),
        ]
        .map(|cell| if cell.is_empty() { "-" } else { cell }.to_owned())
    }
}
