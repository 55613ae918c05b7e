//! `keys list`.

use anyhow::Result;
use chrono::Utc;
use clap::Args;
use sa_audit::scan::{Questions, Row, Scope, scan};
use sa_cluster::verifier;
use sa_jwt::{
    KeySet,
    key_file::{Entry, Holder, State},
};
use sa_policy::{Reason, expiry};
use serde::Serialize;
use serde_json::json;

use super::store::KeyFileFlag;
use crate::{
    Outcome,
    commands::lookup,
    flags::CommandFlags,
    output::{self, Format, Progress},
};

#[derive(Args)]
pub struct ListFlags {
    #[command(flatten)]
    file: KeyFileFlag,

    /// How the results are written.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Print only the public keys, as PEM, such as for kube-apiserver's --service-account-key-file.
    #[arg(long, conflicts_with = "output")]
    public: bool,

    #[command(flatten)]
    connection: CommandFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: String,
    algorithm: &'static str,
    backend: Option<&'static str>,
    state: &'static str,
    signs_from: Option<String>,
    signs_until: Option<String>,
    trusted: Option<bool>,
    token_secrets: Option<usize>,
}

/// What a cluster shows of the keys.
pub(super) struct KeyUse {
    pub host: String,
    /// Empty if the server publishes none, or we may not read them.
    pub published: KeySet,
    rows: Vec<Row>,
    pub is_complete: bool,
}

impl KeyUse {
    /// With `keys`, tokens are matched to those, and not to the ones that the server publishes.
    pub async fn read(connection: &CommandFlags, keys: Option<KeySet>) -> Result<Self> {
        let ((connection, client), progress) = (connection.connect()?, Progress::start());
        let published = verifier::published_keys(&client).await?.unwrap_or_default();
        let questions = Questions { keys, ..Questions::default() };
        let advance = |stage, done, total| progress.update(stage, done, total);
        let found = scan(&client, &Scope::default(), questions, &advance).await?;
        drop(progress);
        Ok(Self {
            host: connection.host(),
            published,
            is_complete: lookup::report(&found.gaps, &[]),
            rows: found.rows,
        })
    }

    /// The token Secrets that work under the key, or would if they were revived.
    pub fn of<'a>(&'a self, key_id: &'a str) -> impl Iterator<Item = &'a Row> {
        self.rows.iter().filter(move |row| row.key_id() == Some(key_id) && !row.state.is_dead())
    }

    /// A hidden key is not published, so only its tokens can tell.
    fn trusts(&self, key_id: &str, state: State) -> Option<bool> {
        let has = |wanted| {
            self.rows.iter().any(|row| row.key_id() == Some(key_id) && row.state == wanted)
        };
        if self.published.get(key_id).is_some() || has(Reason::Valid) {
            Some(true)
        } else {
            (has(Reason::KeyUntrusted) || (state != State::Hidden && !self.published.0.is_empty()))
                .then_some(false)
        }
    }
}

pub(super) async fn run(flags: ListFlags) -> Result<Outcome> {
    let file = flags.file.load()?;
    if flags.public {
        output::results(|out| {
            file.keys(Utc::now())
                .iter()
                .try_for_each(|(entry, _)| write!(out, "{}", entry.public.pem()))
        })?;
        return Ok(Outcome::Success);
    }
    let usage = KeyUse::read(&flags.connection, None).await;
    let usage = usage
        .inspect_err(|error| output::remark(format!("note: no cluster was asked: {error:#}")))
        .ok();
    let item = |(entry, state): (&'_ Entry, State)| {
        let id = entry.public.id();
        Item {
            id: id.to_string(),
            algorithm: entry.public.algorithm(),
            backend: entry.holder.as_ref().map(Holder::name),
            state: state.name(),
            signs_from: entry.signs_from.map(expiry::format),
            signs_until: file.signs_until(entry).map(expiry::format),
            trusted: usage.as_ref().and_then(|usage| usage.trusts(id, state)),
            token_secrets: usage.as_ref().map(|usage| usage.of(id).count()),
        }
    };
    let items = Vec::from_iter(file.keys(Utc::now()).into_iter().map(item));
    output::results(|out| match flags.output {
        Format::Json => output::json(
            out,
            &json!({ "cluster": usage.as_ref().map(|it| &it.host), "items": items }),
        ),
        Format::Text => {
            let shown = if usage.is_some() { HEADERS.len() } else { HEADERS.len() - 2 };
            let lines =
                [HEADERS.map(String::from)].into_iter().chain(items.iter().map(Item::cells));
            output::table(out, lines.map(|cells| cells[..shown].to_vec()))
        }
    })?;
    Ok(Outcome::of(false, usage.is_some() || !flags.connection.names_a_cluster()))
}

/// The last two need a cluster.
const HEADERS: [&str; 8] =
    ["ID", "ALGORITHM", "BACK-END", "STATE", "SIGNS-FROM", "SIGNS-UNTIL", "TRUSTED", "SECRETS"];

impl Item {
    fn cells(&self) -> [String; HEADERS.len()] {
        [
            self.id.clone(),
            self.algorithm.into(),
            self.backend.unwrap_or("none").into(),
            self.state.into(),
            self.signs_from.clone().unwrap_or("unset".into()),
            self.signs_until.clone().unwrap_or("unset".into()),
            self.trusted.map_or("unknown".into(), |trusted| trusted.to_string()),
            self.token_secrets.map_or("unknown".into(), |count| count.to_string()),
        ]
    }
}
