//! Turns an update verdict into the Secret to store.

use sa_jwt::{CaBundle, Token};
use sa_policy::token::{self, Update};
use sa_runtime::{Draft, Error};

use crate::api;

pub(super) struct Edit<'a> {
    pub update: Update,
    pub token: Option<Token>,
    pub ca: Option<&'a CaBundle>,
    pub namespace: &'a str,
    pub account_uid: &'a str,
}

impl Edit<'_> {
    /// `None` if the result would be too large to store.
    pub fn apply(self, stored: &[u8]) -> Result<Option<Draft>, Error> {
        let mut secret = Draft::of(stored)?;
        secret.annotate(api::UID_ANNOTATION, Some(self.account_uid));
        if self.update.occasion.is_some() {
            secret.annotate(api::REISSUE_ANNOTATION, None);
        }
        if self.update.forget_restore {
            secret.annotate(api::RESTORED_ANNOTATION, None);
        }
        let data = [
            ("token", self.token.as_ref().map(Token::expose)),
            ("ca.crt", self.ca.map(CaBundle::text).filter(|_| self.update.ca)),
            ("namespace", self.update.namespace.then_some(self.namespace)),
        ];
        for (key, value) in data.into_iter().filter(|(_, value)| value.is_some()) {
            secret.fields.set_entry(api::DATA, key, value);
        }
        let data_bytes = secret.fields.entries(api::DATA).map(|(_, value)| value.len()).sum();
        let annotation_bytes =
            secret.annotations().map(|(key, value)| key.len() + value.len()).sum();
        Ok(token::fits(data_bytes, annotation_bytes).then_some(secret))
    }
}
