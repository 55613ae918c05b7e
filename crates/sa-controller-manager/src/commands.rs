//! One module for each command.

pub mod audit;
pub mod check;
pub mod inspect;
pub mod reissue;
pub mod run;
pub mod signer;

/// How a command that ran to its end came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// It could not find out, or do, all that it was asked to.
    Incomplete,
    /// It found what it was asked to look for: a failed check, a dead token.
    Findings,
}
