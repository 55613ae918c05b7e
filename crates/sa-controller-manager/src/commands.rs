//! One module for each command, and two for what several share.

pub mod audit;
pub mod check;
pub mod convert;
pub mod inspect;
pub mod keys;
mod lookup;
mod plan;
pub mod reissue;
pub mod retire;
pub mod run;
pub mod signer;
