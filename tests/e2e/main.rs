//! The real executable against a real etcd and kube-apiserver, under the chart's RBAC.
//!
//! Tests judge outcomes, wait on conditions and assert no durations. Every controller runs at its
//! highest verbosity, and its log is searched for credentials when it ends.

#![allow(clippy::unwrap_used, reason = "a helper's panic fails its test")]

mod audit;
mod bulk;
mod chart;
mod check;
mod cleaner;
mod command_line;
mod convert;
mod cut_over;
mod default_accounts;
mod dry_run;
mod election;
mod expiry;
mod faults;
mod histories;
mod inspect;
mod keys;
mod kubectl;
mod lifecycle;
mod monitoring;
mod odd_objects;
mod references;
mod reissue;
mod renewal;
mod restores;
mod retire;
mod root_ca;
mod signer;
mod slips;
mod support;
mod tenants;
mod tokens;
mod tool_script;
mod tracking;
