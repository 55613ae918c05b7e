//! What any controller needs: the stack under `kube::Client`, a compact cache over `watcher`, a work
//! queue, a lease, metrics and health. Nothing here knows about ServiceAccounts.
//!
//! Everything is meant for one thread. Locks are therefore never contended, and code between two
//! `await`s sees caches and queues that agree with each other.

pub mod cache;
pub mod client;
mod compute;
mod concurrency;
pub mod connection;
mod error;
pub mod file;
pub mod health;
pub mod heartbeat;
pub mod lease;
pub mod link;
pub mod metrics;
pub mod object;
pub mod queue;
mod resource;
pub mod server;
pub mod slim;
pub mod throttle;

pub use compute::compute;
pub use concurrency::for_each;
pub use error::Error;
pub use resource::{Collection, Key, Kind};

pub fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}
