//! What should happen to each object.
//!
//! Every function here maps facts, settings and the time to a verdict. None of them reads a clock,
//! holds a key or makes a request, so each rule and date boundary is a unit test.

pub mod cleanup;
pub mod date;
pub mod duration;
pub mod expiry;
mod facts;
pub mod fight;
pub mod health;
pub mod namespace;
pub mod privilege;
mod reason;
pub mod renewal;
mod terms;
pub mod token;

pub use facts::{
    Account, CaDigest, Claims, Listing, Name, Token, TokenSecret, account_in, username,
};
pub use reason::Reason;
pub use sa_uid::Uid;
pub use terms::{Disabler, Grant, Lifespan, Setting, Terms};

/// An instant in UTC.
pub type Time = chrono::DateTime<chrono::Utc>;
