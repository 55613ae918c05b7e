//! Turns an update verdict into the Secret to store.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use sa_jwt::{CaBundle, Token};
use sa_policy::token::{self, Update};
use sa_runtime::{Error, object};
use serde_json::Value;

use crate::api;

pub(super) struct Edit<'a> {
    pub update: Update,
    pub token: Option<Token>,
    pub ca: Option<&'a CaBundle>,
    pub account_uid: &'a str,
}

impl Edit<'_> {
    /// `None` if the result would be too large to store.
    pub fn apply(self, json: &str) -> Result<Option<Value>, Error> {
        let mut secret = object::editable(json)?;
        secret["metadata"]["annotations"][api::UID_ANNOTATION] = self.account_uid.into();
        if let (Some(_), Some(annotations)) =
            (self.update.occasion, secret["metadata"]["annotations"].as_object_mut())
        {
            annotations.remove(api::REISSUE_ANNOTATION);
        }
        let namespace = secret["metadata"]["namespace"].as_str().map(str::to_owned);
        let data = [
            ("token", self.token.as_ref().map(Token::expose)),
            ("ca.crt", self.ca.map(CaBundle::text).filter(|_| self.update.ca)),
            ("namespace", namespace.as_deref().filter(|_| self.update.namespace)),
        ];
        for (key, value) in data {
            if let Some(value) = value {
                secret["data"][key] = BASE64.encode(value).into();
            }
        }
        let data_bytes =
            total(&secret["data"], |_, value| value.trim_end_matches('=').len() * 3 / 4);
        let annotation_bytes =
            total(&secret["metadata"]["annotations"], |key, value| key.len() + value.len());
        Ok(token::fits(data_bytes, annotation_bytes).then_some(secret))
    }
}

fn total(map: &Value, size: impl Fn(&str, &str) -> usize) -> usize {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| size(key, value.as_str().unwrap_or_default()))
        .sum()
}
