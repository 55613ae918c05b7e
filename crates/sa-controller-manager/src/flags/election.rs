use std::time::Duration;

use clap::{ArgAction, Args};
use sa_cluster::api;
use sa_controllers::Descriptor;
use sa_policy::health::Found;
use sa_runtime::{Client, Key, Meta, lease};

use super::{go, object_name};
use crate::Usage;

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Write only while holding a Lease, so that several replicas can run.
    #[arg(long, value_name = "BOOL", default_value = "true", value_parser = go::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: bool,

    /// How long standbys wait after the last renewal before they take over.
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = go::positive_duration)]
    leader_elect_lease_duration: Duration,

    /// How long the leader keeps writing without a renewal.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = go::positive_duration)]
    leader_elect_renew_deadline: Duration,

    /// Time between renewals.
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = go::positive_duration)]
    leader_elect_retry_period: Duration,

    #[command(flatten)]
    pub lease: LeaseFlags,

    /// Only Leases are supported, as in kube-controller-manager.
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
}

#[derive(Args)]
pub struct LeaseFlags {
    /// The Lease's name.
    #[arg(long, value_name = "NAME", default_value = sa_controllers::NAME, value_parser = lease_name)]
    leader_elect_resource_name: String,

    /// The Lease's namespace.
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system", value_parser = object_name)]
    leader_elect_resource_namespace: String,
}

impl LeaseFlags {
    pub fn key(&self) -> Key {
        Key::new(&self.leader_elect_resource_namespace, &self.leader_elect_resource_name)
    }
}

/// How a command finds out what the controllers do.
#[derive(Args)]
#[command(next_help_heading = "Finding the controllers")]
pub struct LeaderFlags {
    /// Whether the controllers hold a Lease. With false, they are taken to run although none shows it.
    #[arg(long, value_name = "BOOL", default_value = "true", value_parser = go::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: bool,

    #[command(flatten)]
    lease: LeaseFlags,
}

/// The Lease's metadata, which holds what the leader announces.
pub struct Leader(Found<Meta>);

impl LeaderFlags {
    pub async fn find(&self, client: &Client) -> Leader {
        Leader(match lease::if_held(client, &self.lease.key()).await {
            Ok(Some(held)) => Found::Is(held.metadata),
            Ok(None) if self.leader_elect => Found::Missing,
            _ => Found::Unknown,
        })
    }
}

impl Leader {
    pub fn announces(&self, annotation: &str) -> Found<&str> {
        match &self.0 {
            Found::Is(lease) => lease.annotation(annotation).into(),
            Found::Missing => Found::Missing,
            Found::Unknown => Found::Unknown,
        }
    }

    /// False too if that cannot be told.
    pub fn lacks(&self, controller: &Descriptor) -> bool {
        match self.announces(api::CONTROLLERS_ANNOTATION) {
            Found::Is(list) => !controller.is_chosen_by(list),
            found => found == Found::Missing,
        }
    }
}

impl ElectionFlags {
    pub fn settings(&self) -> Result<Option<lease::Settings>, Usage> {
        let settings = lease::Settings {
            lease: self.lease.key(),
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        let fault = if !self.leader_elect {
            return Ok(None);
        } else if settings.lease_duration <= settings.renew_deadline {
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        } else if settings.renew_deadline <= settings.retry_period.mul_f64(1.2) {
            "--leader-elect-renew-deadline must be over 1.2 times --leader-elect-retry-period"
        } else {
            return Ok(Some(settings));
        };
        Err(Usage(fault.into()))
    }
}

fn lease_name(text: &str) -> Result<String, String> {
    match text {
        "kube-controller-manager" | "kube-scheduler" | "cloud-controller-manager" => Err(format!(
            "winning that Lease would stop {text}; choose another name, or leave the flag out"
        )),
        _ => object_name(text),
    }
}
