//! What an Event tells a Secret's owner: the cause, and the fix.

use chrono::SecondsFormat;
use sa_policy::{Reason, Time, Token, TokenSecret};

pub(super) fn waiting(reason: Reason, account: &str, deadline: Option<Time>) -> String {
    match reason {
        Reason::AccountMissing => {
            let deadline = deadline.map(|time| time.to_rfc3339_opts(SecondsFormat::Secs, true));
            let fate = deadline.map_or_default(|time| format!(", or deleted at {time}"));
            format!(
                "ServiceAccount {account:?} does not exist. This Secret will be filled once it \
                 does{fate}."
            )
        }
        Reason::AccountTerminating => format!(
            "ServiceAccount {account:?} is being deleted, so a token for it would be refused. \
             Create it again once it is gone."
        ),
        Reason::AccountNameInvalid => "The annotation kubernetes.io/service-account.name is not a \
                                       possible ServiceAccount name. Correct it."
            .into(),
        Reason::Immutable => "This Secret is immutable, so its token and CA cannot be written. \
                              Create it again without `immutable`, and set that once it is filled."
            .into(),
        Reason::TooLarge => "With its token and CA this Secret would exceed 1 MiB of data or 256 \
                             KiB of annotations. Move other content to a Secret of its own."
            .into(),
        Reason::KeyUntrusted => "The API server does not trust the signing key, so a token would \
                                 be refused. Add its public half to kube-apiserver's \
                                 --service-account-key-file, or give sa-controller-manager a \
                                 trusted key."
            .into(),
        Reason::SignerUnavailable => "The external signer cannot be reached or does not sign. \
                                      This Secret will be filled once it does; \
                                      sa-controller-manager's log has the cause."
            .into(),
        Reason::Unverified => "The API server has not said whether it trusts the signing key. \
                               This Secret will be filled once it does; sa-controller-manager's \
                               log has the cause."
            .into(),
        other => other.to_string(),
    }
}

pub(super) fn renewed(occasion: Reason, before: &TokenSecret, account: &str) -> String {
    match occasion {
        Reason::Restored if !before.has_token() => format!(
            "This Secret was empty, and its UID annotation was not that of ServiceAccount \
             {account:?}. It now has that account's UID, and a token for it."
        ),
        Reason::Restored => format!(
            "This Secret arrived with the identity of an earlier ServiceAccount {account:?}, as \
             after a restore. It now holds a token for the current one; copies of an earlier \
             token do not work."
        ),
        Reason::ReissueRefused => "The token works and is under the current key, so it was not \
                                   reissued. To revoke it, delete the Secret, and give any \
                                   replacement a new name."
            .into(),
        _ => "The token was replaced on request. Copies of the earlier one no longer work.".into(),
    }
}

/// `None` for a Secret that went with its account, which surprises nobody.
pub(super) fn deleted(reason: Reason, secret: &TokenSecret, account: &str) -> Option<String> {
    match reason {
        Reason::AccountReplaced if !matches!(secret.token, Token::Own { .. }) => Some(format!(
            "Deleted this Secret: it names ServiceAccount {account:?}, but its \
             kubernetes.io/service-account.uid annotation is not that account's UID. To get a \
             token for that account, create a new Secret without that annotation."
        )),
        Reason::AccountMissing => {
            Some(format!("Deleted this Secret: ServiceAccount {account:?} does not exist."))
        }
        Reason::AccountReplaced => Some(format!(
            "Deleted this Secret: it was bound to an earlier ServiceAccount {account:?}. Create \
             it again without its token and its kubernetes.io/service-account.uid annotation."
        )),
        _ => None,
    }
}
