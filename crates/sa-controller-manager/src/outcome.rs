//! How a command comes out, which decides the exit code.

/// Of a command that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// It could not find out, or do, all that it was asked to.
    Incomplete,
    /// It found what it was asked to look for: a failed check, a dead token.
    Findings,
}

impl Outcome {
    /// A finding stands, whatever else could not be found out.
    pub fn of(has_findings: bool, is_complete: bool) -> Self {
        match (has_findings, is_complete) {
            (true, _) => Self::Findings,
            (false, true) => Self::Success,
            (false, false) => Self::Incomplete,
        }
    }
}

/// Flags that parse, but cannot be used as given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
