//! `check`: a read-only preflight for the flags that the controllers will be given.

mod stock;

use anyhow::Result;
use clap::Args;
use sa_cluster::{KeyHandle, KeySource, RootCaFacts, Trust, api};
use sa_controllers::{ROOT_CA, Settings, permissions};
use sa_jwt::CaBundle;
use sa_policy::CaDigest;
use sa_runtime::{Client, ClientOptions, Connection, Error, Facts, Key, lease};
use serde::Serialize;
use serde_json::{Value, json};
use stock::Stock;

use crate::{
    Outcome,
    flags::RunFlags,
    inputs::{Inputs, Signing},
    output::{self, Format},
};

const TESTED_MINORS: std::ops::RangeInclusive<u32> = 29..=34;
const CHECKS: [&str; 8] = [
    "server",
    "permissions",
    "signing-key",
    "ca-verifies-server",
    "ca-published",
    "stock-controllers",
    "clean-up-period",
    "leader",
];

#[derive(Args)]
pub struct CheckFlags {
    /// How the results are written.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    run: RunFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Pass,
    Warn,
    Fail,
    Skipped,
}

#[derive(Clone, Serialize)]
struct Finding {
    status: Status,
    message: String,
    fix: Option<String>,
}

impl Status {
    fn because(self, message: impl Into<String>) -> Finding {
        Finding { status: self, message: message.into(), fix: None }
    }
}

impl Finding {
    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

pub async fn run(CheckFlags { output, run: flags }: CheckFlags) -> Result<Outcome> {
    let (settings, election) = (flags.settings()?, flags.election()?);
    flags.service.logging.install_if_verbose();
    let Inputs { signing, ca, connection } = Inputs::load(&flags, &settings)?;
    let client = &flags
        .connection
        .client(&connection, ClientOptions { patient: true, ..ClientOptions::default() })?;

    let (mut findings, mut complete) = (vec![], true);
    match client.get_text("/version").await {
        Err(error) => {
            let fix = format!("check the address, CA and credentials in {}", connection.origin());
            let cause = format!("cannot use {}: {error}", connection.host());
            findings.push(Status::Fail.because(cause).fix(fix));
            findings.resize(CHECKS.len(), Status::Skipped.because("it needs the API server"));
        }
        Ok(version) => {
            let (lease, stock) =
                (election.as_ref().map(|election| &election.lease), Stock::find(client).await);
            let results = [
                server(&connection.host(), &version),
                granted(client, &settings, lease).await,
                signing_key(client, signing).await,
                verifies(&connection, ca.as_deref(), &settings).await,
                published(client, ca.as_deref(), &settings).await,
                // Only advice, from objects that the controllers may not be allowed to read.
                Ok(stock.controllers(client, &settings).await.unwrap_or_else(could_not_run)),
                Ok(stock.clean_up_period(&settings)),
                Ok(leader(client, lease).await.unwrap_or_else(could_not_run)),
            ];
            complete = results.iter().all(Result::is_ok);
            findings.extend(results.map(|result| result.unwrap_or_else(could_not_run)));
        }
    }

    let has_failed = findings.iter().any(|finding| finding.status == Status::Fail);
    let outcome = Outcome::of(has_failed, complete);
    let passed = outcome == Outcome::Success;
    let named = CHECKS.into_iter().zip(findings);
    output::results(|out| match output {
        Format::Json => {
            let item = |(name, Finding { status, message, fix })| json!({ "name": name, "status": status, "message": message, "fix": fix });
            let checks = Vec::from_iter(named.map(item));
            output::json(out, &json!({ "passed": passed, "checks": checks }))
        }
        Format::Text => {
            let line = |(name, Finding { status, message, fix }): (&str, _)| {
                let fix = fix.map_or_default(|fix| format!(". Fix: {fix}"));
                vec![format!("{status:?}").to_lowercase(), name.into(), message + &fix]
            };
            output::table(out, named.map(line))
        }
    })?;
    Ok(outcome)
}

fn could_not_run(error: Error) -> Finding {
    Status::Skipped.because(format!("it could not run: {error}"))
}

fn server(host: &str, version: &str) -> Result<Finding, Error> {
    let version: Value = serde_json::from_str(version)?;
    let text = |field: &str| version[field].as_str().unwrap_or_default();
    let found = format!("{host} runs Kubernetes {}", text("gitVersion"));
    let (oldest, newest) = (TESTED_MINORS.start(), TESTED_MINORS.end());
    // Vendors append a plus sign.
    Ok(match text("minor").trim_end_matches('+').parse::<u32>() {
        Ok(minor) if TESTED_MINORS.contains(&minor) => Status::Pass.because(found),
        Ok(minor) if minor < *oldest => {
            Status::Fail.because(found).fix(format!("upgrade the cluster to 1.{oldest} or later"))
        }
        _ => Status::Warn
            .because(format!("{found}, and only 1.{oldest} to 1.{newest} are tested"))
            .fix("try --dry-run first"),
    })
}

async fn granted(
    client: &Client,
    settings: &Settings,
    lease: Option<&Key>,
) -> Result<Finding, Error> {
    let needed = permissions::needed(settings, lease);
    let mut missing = Vec::new();
    for permission in &needed {
        if !permission.is_granted(client).await? {
            missing.push(permission);
        }
    }
    let status = match missing.iter().all(|permission| permission.is_optional()) {
        _ if missing.is_empty() => {
            return Ok(Status::Pass.because(format!("all {} are granted", needed.len())));
        }
        true => Status::Warn,
        false => Status::Fail,
    };
    let missing = Vec::from_iter(missing.iter().map(ToString::to_string)).join(", ");
    Ok(status
        .because(format!("the caller may not {missing}"))
        .fix("bind it to the chart's roles, or to those in deploy/rbac.yaml"))
}

async fn signing_key(client: &Client, signing: Option<Signing>) -> Result<Finding, Error> {
    let key = match signing {
        None => return Ok(Status::Skipped.because("nothing is signed with these flags")),
        Some(Signing::File(_, key)) => KeyHandle::File(key),
        Some(Signing::Endpoint(signer)) => match KeySource::External(signer).current().await {
            Ok(key) => key,
            Err(error) => {
                let fix = "start the signer, and have it admit this user";
                return Ok(Status::Fail.because(error.to_string()).fix(fix));
            }
        },
    };
    let is_published = key.is_published(client).await? == Some(true);
    let trust = if is_published { Trust::Trusted } else { key.probe(client).await? };
    let id = key.id();
    Ok(match trust {
        Trust::Trusted => Status::Pass.because(format!("the API server trusts key {id}")),
        Trust::Untrusted => {
            Status::Fail.because(format!("the API server does not trust key {id}")).fix(
                "use kube-controller-manager's key, or add this one to kube-apiserver's \
                 --service-account-key-file",
            )
        }
        Trust::Unknown => Status::Warn
            .because(format!("cannot tell whether the API server trusts key {id}"))
            .fix("allow the caller to get /openid/v1/jwks and to create tokenreviews"),
    })
}

async fn verifies(
    server: &Connection,
    ca: Option<&CaBundle>,
    settings: &Settings,
) -> Result<Finding, Error> {
    let Some(ca) = ca.filter(|_| server.has_tls()) else {
        return Ok(
            Status::Skipped.because("no CA is published with these flags, or there is no TLS")
        );
    };
    if server.is_verified_by(ca.certificates()).await? {
        return Ok(Status::Pass.because("the CA verifies the API server"));
    }
    Ok(if settings.allow_unverified_ca { Status::Warn } else { Status::Fail }
        .because("the CA does not verify the API server")
        .fix("give --root-ca-file the CA that signed the API server's certificate"))
}

async fn leader(client: &Client, lease: Option<&Key>) -> Result<Finding, Error> {
    let Some(lease) = lease else {
        return Ok(Status::Skipped.because("there is no election with these flags"));
    };
    Ok(match lease::if_held(client, lease).await? {
        Some(held) => Status::Pass.because(format!("{} holds the Lease {lease}", held.holder())),
        None => Status::Warn
            .because(format!(
                "nobody holds the Lease {lease}, so these controllers are not running"
            ))
            .fix("start sa-controller-manager, and keep the stock controllers on until it leads"),
    })
}

async fn published(
    client: &Client,
    ca: Option<&CaBundle>,
    settings: &Settings,
) -> Result<Finding, Error> {
    let Some(ca) = ca.filter(|_| settings.controllers.has(&ROOT_CA)) else {
        return Ok(Status::Skipped.because("the root CA publisher is off"));
    };
    let key = Key::new("kube-system", api::ROOT_CA);
    Ok(match client.get(api::CONFIG_MAPS, &key).await?.map(|stored| RootCaFacts::of(&stored)) {
        None => Status::Skipped.because(format!("{key} does not exist yet")),
        Some(found) if found.0.ca == Some(CaDigest(ca.digest())) => {
            Status::Pass.because(format!("the CA equals the one in {key}"))
        }
        Some(_) => Status::Fail
            .because(format!(
                "the CA differs from the one in {key}, and would replace it everywhere"
            ))
            .fix(
                "give the file that kube-controller-manager has as --root-ca-file, unless you \
                 mean to change the CA",
            ),
    })
}
