//! The controllers, and their one writer.
//!
//! Caches hold facts, reconcilers ask the policy for a verdict, and the writer carries it out. Every
//! process fills its caches; the reconcilers run only while it has the authority to write.

mod attempt;
mod ca_gate;
mod caches;
mod context;
mod descriptor;
mod history;
mod inventory;
mod keyring;
mod manager;
mod metrics;
pub mod permissions;
mod reconcilers;
mod worker;
mod writer;

use std::time::Duration;

use caches::Caches;
use chrono::TimeDelta;
use context::Context;
pub use descriptor::{Descriptor, Selection};
use history::TrackedSecret;
pub use keyring::SigningState;
pub use manager::{Credentials, Manager};
use permissions::Rule;
pub use reconcilers::{
    ALL, cleaner::CLEANER, expiry::EXPIRY, renewal::RENEWAL, root_ca::ROOT_CA, tokens::TOKENS,
};
use worker::{AnyWorker, Reconciler, Setup, Worker};
use writer::{Action, Activity};

/// The field manager of our writes, and the source of our Events.
pub const NAME: &str = "sa-controller-manager";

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
