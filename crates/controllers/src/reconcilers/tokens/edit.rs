//! Turns an update verdict into the Secret to store.

use sa_cluster::{api, facts::Secret};
use sa_jwt::{CaBundle, Token};
use sa_policy::token::{self, Update};

pub(super) struct Edit<'a> {
    pub update: Update,
    pub token: Option<Token>,
    pub ca: Option<&'a CaBundle>,
    pub namespace: &'a str,
    pub account_uid: &'a str,
}

impl Edit<'_> {
    /// `None` if the result would be too large to store.
    pub fn apply(self, mut secret: Secret) -> Option<Secret> {
        secret.metadata.annotate(api::UID_ANNOTATION, Some(self.account_uid));
        if self.update.occasion.is_some() {
            secret.metadata.annotate(api::REISSUE_ANNOTATION, None);
        }
        if self.update.forget_restore {
            secret.metadata.annotate(api::RESTORED_ANNOTATION, None);
        }
        let data = [
            ("token", self.token.as_ref().map(Token::expose)),
            ("ca.crt", self.ca.map(CaBundle::text).filter(|_| self.update.ca)),
            ("namespace", self.update.namespace.then_some(self.namespace)),
        ];
        for (key, value) in data {
            value.inspect(|value| secret.set(key, value));
        }
        let data_bytes = secret.data.values().map(|value| value.0.len()).sum();
        let annotations = secret.metadata.known.annotations.iter().flatten();
        let annotation_bytes = annotations.map(|(key, value)| key.len() + value.len()).sum();
        token::fits(data_bytes, annotation_bytes).then_some(secret)
    }
}
