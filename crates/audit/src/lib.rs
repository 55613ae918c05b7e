//! Read-only answers about tokens, by the controllers' own rules. No token that is looked at here
//! counts as used.

mod copies;
pub mod log;
pub mod rbac;
pub mod scan;
pub mod token;
