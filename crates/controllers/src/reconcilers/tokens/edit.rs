//! Turns an update verdict into the Secret to store.

use sa_cluster::{Secret, api};
use sa_jwt::{CaBundle, LegacyClaims, Token};
use sa_policy::token::{self, Update};

/// `None` if the result would be too large to store.
pub(super) fn apply(
    mut secret: Secret,
    update: Update,
    claims: &LegacyClaims<'_>,
    token: Option<&Token>,
    ca: Option<&CaBundle>,
) -> Option<Secret> {
    secret.metadata.annotate(api::UID_ANNOTATION, Some(claims.account_uid));
    if update.occasion.is_some() {
        secret.metadata.annotate(api::REISSUE_ANNOTATION, None);
    }
    if update.forget_restore {
        secret.metadata.annotate(api::RESTORED_ANNOTATION, None);
    }
    token.inspect(|token| secret.set("token", token.expose()));
    ca.filter(|_| update.ca).inspect(|ca| secret.set("ca.crt", ca.text()));
    update.namespace.then(|| secret.set("namespace", claims.namespace));
    let data_bytes = secret.data.values().map(|value| value.0.len()).sum();
    let annotations = secret.metadata.known.annotations.iter().flatten();
    let annotation_bytes = annotations.map(|(key, value)| key.len() + value.len()).sum();
    token::fits(data_bytes, annotation_bytes).then_some(secret)
}
