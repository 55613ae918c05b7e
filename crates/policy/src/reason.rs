//! Why something was done, or was not. The same word appears in the Event, the log and the metric.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    /// The very account that the Secret was bound to was seen being deleted.
    AccountDeleted,
    /// The API server says that no account has the name.
    AccountMissing,
    /// The name annotation is text that the API server cannot be asked about.
    AccountNameInvalid,
    /// The account of that name has another UID than the Secret is bound to.
    AccountReplaced,
    AccountTerminating,
    Immutable,
    KeyUntrusted,
    TooLarge,
    /// A legacy token went unused for the clean-up period.
    Unused,
    WriteFight,
}

impl Reason {
    pub const DELETIONS: [Self; 4] =
        [Self::AccountDeleted, Self::AccountMissing, Self::AccountReplaced, Self::Unused];

    pub const WAITS: [Self; 6] = [
        Self::AccountMissing,
        Self::AccountNameInvalid,
        Self::AccountTerminating,
        Self::Immutable,
        Self::KeyUntrusted,
        Self::TooLarge,
    ];
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
