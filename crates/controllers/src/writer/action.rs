//! The kinds of change, and how each is logged and counted.

use sa_policy::Reason;
use sa_runtime::Key;

use crate::metrics::{DELETED, DRY_RUN, ISSUED, MARKED, PLAIN, WRITES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    CreateAccount,
    PublishCa,
    StartTracking,
    IssueToken,
    UpdateSecret,
    NoteRestore,
    MarkToken,
    DeleteToken(Reason),
    RemoveReferences,
    RenewToken,
    ReleaseSecret,
    ExpireToken,
    ReviveToken,
}

impl Action {
    /// A series that appears with its first increment hides that increment from `increase()`.
    pub(super) fn export_zeroes() {
        use Action::*;
        let others = [
            CreateAccount,
            PublishCa,
            StartTracking,
            IssueToken,
            UpdateSecret,
            NoteRestore,
            MarkToken,
            RemoveReferences,
            RenewToken,
            ReleaseSecret,
            ExpireToken,
            ReviveToken,
        ];
        Reason::DELETIONS.map(DeleteToken).into_iter().chain(others).for_each(|action| {
            action.count(0);
            DRY_RUN.with_label_values(&[action.label_and_message().0]);
        });
    }

    pub(super) fn rehearse(self, key: &Key) {
        let (action, _) = self.label_and_message();
        DRY_RUN.with_label_values(&[action]).inc();
        let reason = if let Self::DeleteToken(why) = self { Some(why.to_string()) } else { None };
        let (namespace, name) = (key.namespace(), key.name());
        tracing::info!(action, namespace, name, reason, "dry run: would write");
    }

    /// What happens to a credential is always logged; routine upkeep from `-v=2`.
    pub(super) fn record(self, key: &Key) {
        self.count(1);
        let (namespace, name, message) = (key.namespace(), key.name(), self.label_and_message().1);
        match self {
            Self::DeleteToken(reason) => tracing::info!(namespace, name, %reason, "{message}"),
            Self::MarkToken => {
                tracing::info!(namespace, name, reason = %Reason::Unused, "{message}")
            }
            Self::IssueToken
            | Self::StartTracking
            | Self::RenewToken
            | Self::ReleaseSecret
            | Self::ExpireToken
            | Self::ReviveToken => tracing::info!(namespace, name, "{message}"),
            _ => tracing::debug!(namespace, name, "{message}"),
        }
    }

    fn count(self, times: u64) {
        WRITES.with_label_values(&[self.label_and_message().0]).inc_by(times);
        match self {
            Self::IssueToken => ISSUED.with_label_values(PLAIN).inc_by(times),
            Self::MarkToken => MARKED.with_label_values(PLAIN).inc_by(times),
            Self::DeleteToken(reason) => {
                DELETED.with_label_values(&[reason.to_string()]).inc_by(times)
            }
            _ => {}
        }
    }

    fn label_and_message(self) -> (&'static str, &'static str) {
        match self {
            Self::CreateAccount => ("create_account", "created a default ServiceAccount"),
            Self::PublishCa => ("publish_ca", "published the root CA"),
            Self::StartTracking => {
                ("start_tracking", "set the date from which legacy token use is tracked")
            }
            Self::IssueToken => ("issue_token", "issued a token"),
            Self::UpdateSecret => ("update_secret", "updated a token Secret, keeping its token"),
            Self::NoteRestore => ("note_restore", "noted that a waiting token Secret was restored"),
            Self::MarkToken => ("mark_token", "marked a legacy token invalid"),
            Self::DeleteToken(_) => ("delete_token", "deleted a token Secret"),
            Self::RenewToken => ("renew_token", "wrote a short-lived token"),
            Self::ReleaseSecret => ("release_secret", "stopped renewing a token Secret"),
            Self::ExpireToken => ("expire_token", "disabled a token on its expiry date"),
            Self::ReviveToken => ("revive_token", "revived a token whose expiry date was moved"),
            Self::RemoveReferences => {
                ("remove_references", "removed deleted Secrets from a ServiceAccount")
            }
        }
    }
}
