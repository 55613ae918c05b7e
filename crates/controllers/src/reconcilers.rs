//! One module for each controller. `docs/development.md` says how to add one.

pub mod cleaner;
mod default_account;
pub mod expiry;
pub mod renewal;
pub mod root_ca;
pub mod tokens;
mod tracking;

pub const ALL: &[&crate::Descriptor] = &[
    &default_account::DEFAULT_ACCOUNTS,
    &tokens::TOKENS,
    &tracking::TRACKING,
    &cleaner::CLEANER,
    &root_ca::ROOT_CA,
    &renewal::RENEWAL,
    &expiry::EXPIRY,
];
