//! What was witnessed about a Secret that its current state no longer shows.

use sa_policy::{Reason, Uid, token::Ending};
use sa_runtime::link::Epoch;

#[derive(Default)]
pub(crate) struct History {
    /// The resourceVersion at which it was seen being tied to an account's UID.
    pub bound_at: Option<u64>,
    pub born_with: Option<Uid>,
    pub account_end: Option<Box<AccountEnd>>,
    /// Why it waits, as last reported.
    pub waiting: Option<Reason>,
    /// What is wrong with its token, as last reported.
    pub finding: Option<Reason>,
    /// The cleaner's last look found no Pod or template that names it.
    pub unreferenced: bool,
}

pub(crate) struct AccountEnd {
    pub uid: Uid,
    /// A resourceVersion at which the account was gone.
    pub version: Option<u64>,
    /// When the watch delivered its deletion. `None` if a list merely lacked it.
    pub witnessed_in: Option<Epoch>,
}

impl History {
    /// Versions of different kinds are comparable when one etcd holds both. Where it does not, the
    /// worst outcome is that a Secret is treated as if it had been created empty.
    pub fn ending(&self, epoch: Epoch) -> Option<Ending> {
        let AccountEnd { uid, version, witnessed_in } = self.account_end.as_deref()?;
        if version.zip(self.bound_at).is_some_and(|(ended, bound)| ended < bound) {
            Some(Ending::BeforeBinding(uid.clone()))
        } else if *witnessed_in == Some(epoch) {
            Some(Ending::Deleted(uid.clone()))
        } else {
            Some(Ending::Unconfirmed(uid.clone()))
        }
    }
}
