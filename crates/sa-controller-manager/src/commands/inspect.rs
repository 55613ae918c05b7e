//! `inspect`: explain one ServiceAccount token, from a Secret or from standard input.

use std::io::{self, IsTerminal, Read};

use anyhow::{Result, bail};
use chrono::DateTime;
use clap::Args;
use sa_audit::token::{Judgement, bound_object, judge};
use sa_cluster::{Secret, Verifier, api};
use sa_jwt::{Jws, KeySet, Payload};
use sa_policy::{Reason, duration, expiry};
use sa_runtime::{Client, Key, Kind};
use serde::Serialize;

use crate::{
    Outcome,
    flags::{CommandFlags, JwksFlag, object_name, secret_name},
    output::{self, Format},
};

const LONGEST_INPUT: u64 = 1024 * 1024;

#[derive(Args)]
pub struct InspectFlags {
    /// The Secret whose `token` to explain. [default: read a token from standard input]
    #[arg(value_name = "NAME", value_parser = secret_name)]
    secret: Option<String>,

    /// That Secret's namespace. [default: the context's]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = object_name, requires = "secret")]
    namespace: Option<String>,

    #[command(flatten)]
    jwks: JwksFlag,

    /// How the result is written.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    connection: CommandFlags,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    valid: Option<bool>,
    reason: String,
    r#type: Option<&'static str>,
    namespace: Option<String>,
    service_account: Option<Object>,
    bound_to: Option<Object>,
    node: Option<String>,
    issuer: Option<String>,
    audiences: Vec<String>,
    issued_at: Option<String>,
    expires_at: Option<String>,
    /// Of the tokens that its Secret asks for.
    lifetime: Option<String>,
    #[serde(rename = "keyID")]
    key_id: Option<String>,
    algorithm: Option<String>,
    signature: Option<String>,
    incomplete: Vec<String>,
}

#[derive(Serialize)]
struct Object {
    kind: &'static str,
    name: String,
    uid: Option<String>,
    /// `None` without a cluster.
    state: Option<String>,
}

pub async fn run(flags: InspectFlags) -> Result<Outcome> {
    let keys = flags.jwks.load()?;
    let (input, client) = match &flags.secret {
        Some(name) => {
            let (connection, client) = flags.connection.connect()?;
            let key = Key::new(connection.namespace_or(flags.namespace.as_deref()), name);
            (read_secret(&client, &key).await?, Some(client))
        }
        None => (read_input()?, None),
    };
    let token = input.trim_start_matches('\u{feff}').trim();
    let token = token.strip_prefix("Bearer ").unwrap_or(token);

    let is_ours = |jws: &Jws<'_>| matches!(jws.payload(), Payload::Legacy(_) | Payload::Bound(_));
    let report = match Jws::parse(token).filter(is_ours) {
        None => {
            output::remark(diagnose(token));
            let reason = Reason::Malformed.to_string();
            Report { valid: Some(false), reason, ..Report::default() }
        }
        Some(jws) => {
            let (verifier, cluster, trouble) = connect(&flags.connection, client, keys).await;
            let mut judgement = judge(token, &jws, &verifier, cluster.as_ref()).await?;
            if let Some(trouble) = trouble {
                judgement.gaps = vec![format!("cannot ask the cluster: {trouble:#}")];
                judgement.state = Some(judgement.state)
                    .filter(|state| *state != Reason::Valid)
                    .unwrap_or(Reason::Unverified);
            }
            Report::new(&jws, judgement)
        }
    };
    output::results(|out| match flags.output {
        Format::Json => output::json(out, &report),
        Format::Text => output::table(out, report.lines()),
    })?;
    report.incomplete.iter().for_each(|gap| output::remark(format!("incomplete: {gap}")));
    Ok(Outcome::of(report.valid == Some(false), report.valid.is_some()))
}

async fn read_secret(client: &Client, key: &Key) -> Result<String> {
    match client.get::<Secret>(api::SECRETS, key).await?.map(|secret| secret.token()) {
        None => bail!("there is no Secret {key}; check the name and -n"),
        Some(token) if token.is_empty() => bail!("Secret {key} has nothing under `token`"),
        Some(token) => Ok(token),
    }
}

fn read_input() -> Result<String> {
    if io::stdin().is_terminal() {
        output::remark("Paste the token, then press Enter and Ctrl-D.");
    }
    let mut input = Vec::new();
    io::stdin().take(LONGEST_INPUT + 1).read_to_end(&mut input)?;
    if input.len() as u64 > LONGEST_INPUT {
        bail!("standard input is larger than 1 MiB; give one token");
    } else if input.trim_ascii().is_empty() {
        bail!("standard input is empty; pipe a token in, as from `kubectl create token NAME`");
    }
    Ok(String::from_utf8_lossy(&input).into())
}

fn diagnose(input: &str) -> &'static str {
    match input {
        _ if input.contains('\0') => "The input is UTF-16 or binary. Save the token as UTF-8.",
        _ if input.starts_with("ZXlK") => {
            "The input is a token still in a Secret's base64. Pipe it through `base64 -d`."
        }
        _ if input.contains(char::is_whitespace) => {
            "The input has spaces or several lines. Give one token, on one line."
        }
        _ if Jws::parse(input).is_some() => "The input is a JWT, but not a ServiceAccount token.",
        _ => "The input is not a whole JWT, which has three base64url parts joined by dots.",
    }
}

/// A cluster that cannot be reached leaves the token to be explained all the same.
async fn connect(
    flags: &CommandFlags,
    client: Option<Client>,
    keys: Option<KeySet>,
) -> (Verifier, Option<Client>, Option<anyhow::Error>) {
    let from_file = keys.is_some();
    let verifier = Verifier::with_keys(keys.unwrap_or_default());
    if from_file && client.is_none() && !flags.names_a_cluster() {
        return (verifier, None, None);
    }
    let reach = async {
        let client = client.map_or_else(|| flags.connect().map(|(_, client)| client), Ok)?;
        if !from_file {
            verifier.refresh(&client).await?;
        }
        anyhow::Ok(client)
    };
    match reach.await {
        Ok(client) => (verifier, Some(client), None),
        Err(error) => (verifier, None, Some(error)),
    }
}

impl Report {
    fn new(jws: &Jws<'_>, Judgement { state, signature, objects, terms, gaps }: Judgement) -> Self {
        let object = |kind: Kind, name: &str, uid: Option<&str>| {
            let found = objects.iter().find(|(found, _)| *found == kind);
            let state = found.map(|(_, presence)| format!("{presence:?}"));
            Some(Object { kind: kind.name, name: name.into(), uid: uid.map(Into::into), state })
        };
        let time = |seconds: Option<i64>| DateTime::from_timestamp(seconds?, 0).map(expiry::format);
        let common = Self {
            valid: state.authenticates(),
            reason: state.to_string(),
            key_id: jws.key_id().map(Into::into),
            algorithm: Some(jws.algorithm().into()),
            signature: Some(format!("{signature:?}")),
            incomplete: gaps,
            ..Self::default()
        };
        match jws.payload() {
            Payload::Legacy(claims) => Self {
                r#type: Some("legacy"),
                service_account: object(api::ACCOUNTS, &claims.account, Some(&claims.account_uid)),
                bound_to: object(api::SECRETS, &claims.secret, None),
                namespace: Some(claims.namespace),
                issuer: Some(claims.issuer),
                expires_at: terms.expires.value().map(expiry::format),
                ..common
            },
            Payload::Bound(claims) => Self {
                r#type: Some("bound"),
                service_account: object(
                    api::ACCOUNTS,
                    &claims.bindings.serviceaccount.name,
                    Some(&claims.bindings.serviceaccount.uid),
                ),
                bound_to: bound_object(&claims)
                    .and_then(|(kind, bound)| object(kind, &bound.name, Some(&bound.uid))),
                audiences: claims.audiences().to_vec(),
                issued_at: time(claims.iat),
                expires_at: time(claims.exp),
                lifetime: terms.lifetime.value().map(duration::format),
                node: claims.bindings.node.map(|node| node.name),
                namespace: Some(claims.bindings.namespace),
                issuer: Some(claims.iss),
                ..common
            },
            Payload::Other | Payload::Malformed => common,
        }
    }

    fn lines(&self) -> impl Iterator<Item = Vec<String>> {
        let describe = |object: &Option<Object>| {
            let Object { kind, name, uid, state } = object.as_ref()?;
            let uid = uid.as_ref().map_or_default(|uid| format!(", UID {uid}"));
            let state = state.as_deref().unwrap_or("not checked").to_lowercase();
            Some(format!("{kind} {name}{uid}: {state}"))
        };
        let verdict = match self.valid {
            Some(true) => "valid".into(),
            Some(false) => format!("invalid ({})", self.reason),
            None => "unknown".into(),
        };
        let key =
            |algorithm| format!("{} ({algorithm})", self.key_id.as_deref().unwrap_or("unnamed"));
        let lines = [
            ("Verdict:", Some(verdict)),
            ("Type:", self.r#type.map(Into::into)),
            ("Namespace:", self.namespace.clone()),
            ("Account:", describe(&self.service_account)),
            ("Bound to:", describe(&self.bound_to)),
            ("Node:", self.node.clone()),
            ("Issuer:", self.issuer.clone()),
            ("Audiences:", (!self.audiences.is_empty()).then(|| self.audiences.join(", "))),
            ("Issued:", self.issued_at.clone()),
            ("Expires:", self.expires_at.clone().or(self.r#type.map(|_| "never".into()))),
            (
                "Renews:",
                self.lifetime
                    .as_ref()
                    .map(|lifetime| format!("in its Secret, with a lifetime of {lifetime}")),
            ),
            ("Key:", self.algorithm.as_ref().map(key)),
            ("Signature:", self.signature.clone()),
        ];
        lines.into_iter().filter_map(|(label, value)| Some(vec![label.into(), value?]))
    }
}
