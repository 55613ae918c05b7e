//! Why something was done or was not, and what state a token is in. The same word appears in the
//! Event, the log, the metric and the audit row.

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
    /// The `expires` annotation is no date.
    BadExpiry,
    /// The `lifetime` annotation is no duration, or one that the API server would refuse.
    BadLifetime,
    BadSignature,
    /// The Pod, Secret or Node that a token is bound to is gone, or was replaced.
    BoundObjectGone,
    Empty,
    Expired,
    /// Its `expires` annotation is under a week away.
    Expiring,
    /// The token works, but was not issued for the Secret that holds it.
    ForeignToken,
    Immutable,
    /// Marked `invalid-since`. Removing the label revives it.
    Invalidated,
    IssuerUnknown,
    KeyUntrusted,
    Malformed,
    /// The account went because its namespace is being deleted.
    NamespaceDeleted,
    /// It has a lifetime, and the renewal controller is off.
    NotRenewed,
    NotYetValid,
    /// A token was replaced on request.
    Reissued,
    ReissueRefused,
    RenewalFailed,
    /// A Secret that arrived with an earlier account's identity was given the live account's.
    Restored,
    /// The Secret that the token names is gone, is being deleted, or holds another token.
    Revoked,
    SignerUnavailable,
    TooLarge,
    /// A legacy token went unused for the clean-up period.
    Unused,
    /// Something that it takes to judge the token could not be found out.
    Unverified,
    Valid,
    WriteFight,
}

impl Reason {
    pub const DELETIONS: [Self; 5] = [
        Self::AccountDeleted,
        Self::AccountMissing,
        Self::AccountReplaced,
        Self::NamespaceDeleted,
        Self::Unused,
    ];

    pub const WAITS: [Self; 8] = [
        Self::AccountMissing,
        Self::AccountNameInvalid,
        Self::AccountTerminating,
        Self::Immutable,
        Self::KeyUntrusted,
        Self::SignerUnavailable,
        Self::TooLarge,
        Self::Unverified,
    ];

    /// For a token in this state, whether the API server accepts it, if that is known.
    pub fn authenticates(self) -> Option<bool> {
        (self != Self::Unverified).then_some(matches!(self, Self::Valid | Self::ForeignToken))
    }

    /// Whether a token in this state looks usable but never will be.
    pub fn is_dead(self) -> bool {
        self.authenticates() == Some(false) && !matches!(self, Self::Empty | Self::Invalidated)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
