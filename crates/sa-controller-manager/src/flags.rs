//! The flags of the controllers.

mod election;
mod go;

use std::{path::PathBuf, time::Duration};

use chrono::TimeDelta;
use clap::{Args, value_parser};
use election::ElectionFlags;
pub use go::BindAddress;
use sa_controllers::{Selection, Settings};
use sa_runtime::{connection::Source, throttle::Throttle};

use crate::{cli::Usage, logging::LogFlags};

#[derive(Args)]
pub struct RunFlags {
    /// The PEM key that signs tokens: RSA, or ECDSA on P-256, P-384 or P-521. The token controller
    /// needs it. Reloaded when it changes.
    #[arg(long, value_name = "FILE")]
    pub service_account_private_key_file: Option<PathBuf>,

    /// The CA bundle to publish. Reloaded when it changes. [default: the CA that verifies the API
    /// server]
    #[arg(long, value_name = "FILE")]
    pub root_ca_file: Option<PathBuf>,

    /// Controllers to run: '*' for all, 'name' to add one, '-name' to leave one out.
    ///
    /// The names are serviceaccount-controller, serviceaccount-token-controller,
    /// legacy-token-tracking-controller, legacy-serviceaccount-token-cleaner-controller and
    /// root-ca-certificate-publisher-controller.
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,

    /// How long a token Secret that was never filled may wait for its ServiceAccount. 0 deletes it
    /// at once, as kube-controller-manager does.
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = go::duration)]
    missing_service_account_grace_period: Duration,

    /// How long an auto-generated token must go unused to be marked invalid, and again to be
    /// deleted.
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = go::positive_duration)]
    legacy_service_account_token_clean_up_period: Duration,

    /// Time between the cleaner's passes.
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = go::positive_duration)]
    legacy_service_account_token_clean_up_interval: Duration,

    /// How many token Secrets are worked on at once.
    #[arg(long, value_name = "COUNT", default_value_t = 32, value_parser = value_parser!(u16).range(1..=1000))]
    concurrent_serviceaccount_token_syncs: u16,

    /// Where /metrics, /healthz, /livez and /readyz are served. 0 turns them off.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = go::bind_address)]
    pub metrics_bind_address: BindAddress,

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
    pub logging: LogFlags,
}

#[derive(Args)]
#[command(next_help_heading = "API server")]
pub struct ConnectionFlags {
    /// [default: $KUBECONFIG, else the Pod's credentials, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use. [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ConnectionFlags {
    pub fn source(&self) -> Source {
        Source {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            ..Source::default()
        }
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
            token_workers: self.concurrent_serviceaccount_token_syncs.into(),
            grace_period: delta(self.missing_service_account_grace_period),
            clean_up_period: delta(self.legacy_service_account_token_clean_up_period),
            clean_up_interval: self.legacy_service_account_token_clean_up_interval,
        })
    }

    pub fn source(&self) -> Source {
        Source { pod_ca_file: self.root_ca_file.clone(), ..self.connection.source() }
    }

    /// As for client-go, a negative rate means no limit.
    pub fn throttle(&self) -> Option<Throttle> {
        let rate = self.kube_api_qps.filter(|rate| *rate > 0.)?;
        Some(Throttle::new(Duration::from_secs_f64(rate.recip()), self.kube_api_burst))
    }
}

fn delta(duration: Duration) -> TimeDelta {
    TimeDelta::from_std(duration).unwrap_or(TimeDelta::nanoseconds(i64::MAX))
}

fn rate(text: &str) -> Result<f64, String> {
    let usable = |rate: &f64| rate.is_finite() && (*rate <= 0. || *rate >= 1.);
    text.parse().ok().filter(usable).ok_or("write a number of at least 1, or 0 for no limit".into())
}
