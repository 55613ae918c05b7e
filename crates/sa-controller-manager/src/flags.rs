//! The flags of the controllers.

mod connection;
mod election;
mod file;
pub mod go;

use std::{path::PathBuf, time::Duration};

use chrono::TimeDelta;
use clap::{ArgAction, Args, value_parser};
pub use connection::{CommandFlags, ConnectionFlags, ScopeFlags, secret_name};
use election::ElectionFlags;
pub use election::LeaderFlags;
pub use file::{FlagFile, JwksFlag};
use sa_controllers::{DefaultAccount, Selection, Settings};
use sa_external_signer::Endpoint;
use sa_runtime::{Source, Throttle, lease};

use crate::{Usage, logging::LogFlags};

#[derive(Args)]
pub struct RunFlags {
    /// The PEM key that signs tokens: RSA, or ECDSA on P-256, P-384 or P-521. The token controller
    /// needs it. Reloaded when it changes.
    #[arg(long, value_name = "FILE")]
    service_account_private_key_file: Option<PathBuf>,

    /// Sign through an ExternalJWTSigner instead: its socket's path, or @name for an abstract socket.
    #[arg(long, value_name = "SOCKET", conflicts_with = "service_account_private_key_file")]
    pub service_account_signing_endpoint: Option<Endpoint>,

    /// The CA bundle to publish. Reloaded when it changes. [default: the CA that verifies the API
    /// server]
    #[arg(long, value_name = "FILE")]
    pub root_ca_file: Option<PathBuf>,

    /// Publish the CA bundle even if it does not verify the API server and the published one does.
    #[arg(long, value_name = "BOOL", default_value = "false", value_parser = go::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_unverified_root_ca: bool,

    /// Controllers to run: '*' for all, 'name' to add one, '-name' to leave one out.
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    #[arg(long_help = controllers_help())]
    controllers: Vec<String>,

    /// How long a token Secret that is empty or restored may wait for its ServiceAccount. 0 deletes it
    /// at once, as kube-controller-manager does.
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = go::duration)]
    missing_service_account_grace_period: Duration,

    #[command(flatten)]
    clean_up_period: CleanUpPeriod,

    /// Time between the cleaner's passes.
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = go::positive_duration)]
    legacy_service_account_token_clean_up_interval: Duration,

    /// How many token Secrets are worked on at once. [default: 48, or 32 under --kube-api-qps]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=1000))]
    concurrent_serviceaccount_token_syncs: Option<u16>,

    /// Sets automountServiceAccountToken on each new default account. [default: left unset]
    #[arg(long, value_name = "BOOL", value_parser = go::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    default_service_account_automount: Option<bool>,

    /// Image pull Secrets to list in each new default account.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    default_service_account_image_pull_secrets: Vec<String>,

    /// Log and count what would be done. Writes nothing, takes no Lease and needs no key.
    #[arg(long, value_name = "BOOL", default_value = "false", value_parser = go::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    dry_run: bool,

    #[command(flatten)]
    pub connection: ConnectionFlags,

    /// Requests per second, for all controllers together. The Lease is exempt. [default: no limit]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, value_parser = rate)]
    kube_api_qps: Option<f64>,

    /// Requests allowed at once above --kube-api-qps.
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    kube_api_burst: u32,

    #[command(flatten)]
    pub election: ElectionFlags,

    #[command(flatten)]
    pub service: ServiceFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Metrics and logs")]
pub struct ServiceFlags {
    /// Where /metrics, /healthz, /livez and /readyz are served. 0 turns them off.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = go::bind_address)]
    pub metrics_bind_address: go::BindAddress,

    #[command(flatten)]
    pub logging: LogFlags,
}

#[derive(Args)]
pub struct CleanUpPeriod {
    /// How long an auto-generated token must go unused to be marked invalid, and again to be
    /// deleted.
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = go::positive_duration)]
    legacy_service_account_token_clean_up_period: Duration,
}

impl CleanUpPeriod {
    pub fn get(&self) -> TimeDelta {
        delta(self.legacy_service_account_token_clean_up_period)
    }
}

impl RunFlags {
    pub fn settings(&self) -> Result<Settings, Usage> {
        let controllers: Selection = self
            .controllers
            .join(",")
            .parse()
            .map_err(|problem| Usage(format!("--controllers: {problem}")))?;
        Ok(Settings {
            controllers,
            dry_run: self.dry_run,
            allow_unverified_ca: self.allow_unverified_root_ca,
            default_account: DefaultAccount {
                automount: self.default_service_account_automount,
                image_pull_secrets: self.default_service_account_image_pull_secrets.clone(),
            },
            token_workers: self.token_workers().into(),
            grace_period: delta(self.missing_service_account_grace_period),
            clean_up_period: self.clean_up_period.get(),
            clean_up_interval: self.legacy_service_account_token_clean_up_interval,
        })
    }

    /// `None` if there is no election.
    pub fn election(&self) -> Result<Option<lease::Settings>, Usage> {
        Ok(self.election.settings()?.filter(|_| !self.dry_run))
    }

    pub fn key_file(&self) -> Option<FlagFile> {
        Some(FlagFile::new(
            "--service-account-private-key-file",
            self.service_account_private_key_file.as_ref()?,
        ))
    }

    pub fn ca_file(&self) -> Option<FlagFile> {
        Some(FlagFile::new("--root-ca-file", self.root_ca_file.as_ref()?))
    }

    pub fn source(&self) -> Source {
        Source {
            prefers_pod: true,
            pod_ca_file: self.root_ca_file.clone(),
            ..self.connection.source()
        }
    }

    /// With more, hung writes of Secrets could leave the other controllers no request to send. Under
    /// a rate limit, each worker only lengthens the line that those wait in.
    fn token_workers(&self) -> u16 {
        let default = if self.throttle().is_some() { 32 } else { 48 };
        self.concurrent_serviceaccount_token_syncs.unwrap_or(default)
    }

    /// As for client-go, a negative rate means no limit.
    pub fn throttle(&self) -> Option<Throttle> {
        let rate = self.kube_api_qps.filter(|rate| *rate > 0.)?;
        Some(Throttle::new(Duration::from_secs_f64(rate.recip()), self.kube_api_burst))
    }
}

fn controllers_help() -> String {
    let (all, upstream) = (Selection::matching(|_| true), Selection::matching(|it| it.upstream));
    format!(
        "Controllers to run: '*' for all, 'name' to add one, '-name' to leave one out.\n\nThe \
         names are {all}. To cut over, switch these off in kube-controller-manager: {upstream}."
    )
}

pub fn delta(duration: Duration) -> TimeDelta {
    TimeDelta::from_std(duration).unwrap_or(TimeDelta::nanoseconds(i64::MAX))
}

fn rate(text: &str) -> Result<f64, String> {
    let usable = |rate: &f64| rate.is_finite() && (*rate <= 0. || *rate >= 1.);
    text.parse().ok().filter(usable).ok_or("write a number of at least 1, or 0 for no limit".into())
}

pub fn object_name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        Ok(text.to_owned())
    } else {
        Err("a name has lower-case letters, digits, '-' and '.', and starts and ends with a \
             letter or digit"
            .into())
    }
}
