//! The five ServiceAccount controllers.
//!
//! Watches shrink objects to facts, reconcilers ask the policy for a verdict, and one writer carries
//! it out. Every process watches; the reconcilers run only while it has the authority to write.

pub mod api;
mod ca_gate;
mod cleaner;
mod context;
mod default_account;
pub mod facts;
pub mod inspection;
mod inventory;
mod keyring;
mod manager;
mod metrics;
pub mod permissions;
mod references;
mod root_ca;
mod selection;
pub mod signing;
pub mod survey;
mod tokens;
mod tracking;
pub mod verifier;
mod writer;

use std::time::Duration;

use chrono::TimeDelta;
pub use keyring::Signer;
pub use manager::{Credentials, Manager};
pub use selection::{Controller, Selection};
pub use writer::ca_writer;

/// The field manager of our writes, and the source of our Events.
pub const NAME: &str = "sa-controller-manager";

#[derive(Clone, Debug)]
pub struct Settings {
    pub controllers: Selection,
    pub dry_run: bool,
    pub allow_unverified_ca: bool,
    pub default_account: DefaultAccount,
    pub token_workers: usize,
    pub grace_period: TimeDelta,
    pub clean_up_period: TimeDelta,
    pub clean_up_interval: Duration,
}

/// What a new `default` ServiceAccount holds.
#[derive(Clone, Debug)]
pub struct DefaultAccount {
    pub automount: Option<bool>,
    pub image_pull_secrets: Vec<String>,
}
