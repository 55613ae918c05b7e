//! The little that the rules need to know about an account and a token Secret.

use std::sync::Arc;

use crate::{Time, date::DateLabel};

pub type Name = Arc<str>;
pub type Uid = Arc<str>;

/// Identifies a CA bundle, apart from its white space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaDigest(pub [u8; 16]);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub uid: Uid,
    pub created: Option<Time>,
    pub terminating: bool,
    /// The names under `secrets`, sorted.
    pub secrets: Box<[Name]>,
}

impl Account {
    pub fn lists(&self, secret: &str) -> bool {
        self.secrets.binary_search_by(|listed| (**listed).cmp(secret)).is_ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenSecret {
    /// The name annotation is text that the API server cannot be asked about.
    pub account_name_invalid: bool,
    /// The UID annotation, unless it is absent or empty.
    pub bound_to: Option<Uid>,
    pub created: Option<Time>,
    pub terminating: bool,
    pub immutable: bool,
    pub has_token: bool,
    pub has_namespace: bool,
    pub ca: Option<CaDigest>,
    pub last_used: DateLabel,
    pub invalid_since: DateLabel,
    /// An operator has asked the cleaner to leave it alone.
    pub keep: bool,
}

impl TokenSecret {
    /// Whether it belongs to `account`, given that the names agree.
    pub fn belongs_to(&self, account: &Account) -> bool {
        self.bound_to.as_ref().is_none_or(|uid| *uid == account.uid)
    }
}
