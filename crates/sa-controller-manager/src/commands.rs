//! One module for each command.

pub mod audit;
pub mod check;
pub mod inspect;
pub mod reissue;
pub mod run;
pub mod signer;
