//! What any controller needs: the stack under `kube::Client`, a compact cache over `watcher`, a work
//! queue, a lease, metrics and health. Nothing here knows about ServiceAccounts.
//!
//! Everything is meant for one thread. Locks are therefore never contended, and code between two
//! `await`s sees caches and queues that agree with each other.

mod cache;
mod client;
mod compute;
mod concurrency;
mod connection;
mod error;
pub mod file;
mod health;
pub mod heartbeat;
pub mod lease;
mod link;
pub mod metrics;
mod object;
mod queue;
mod resource;
pub mod server;
pub mod slim;
mod throttle;
mod version;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

pub use cache::{AnyCache, AnyReadAhead, Cache, Change, ReadAhead, Seen};
pub use client::{Client, ClientOptions, is_worth_a_list};
pub use compute::compute;
pub use concurrency::{for_each, for_each_listed};
pub use connection::{Connection, ConnectionError, Source};
pub use error::Error;
pub use health::Checks;
pub use lease::{Authority, Elector, LEASES};
pub use link::{Epoch, Link};
pub use object::{Facts, Object};
pub use queue::{Lane, Next, Queue, RetryBudget};
pub use resource::{Collection, Key, Kind};
pub use slim::{Meta, MetaOnly, Slim, Unknown};
pub use throttle::Throttle;
pub use version::Version;

pub fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// The same in every process of one build.
pub fn hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
