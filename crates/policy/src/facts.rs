//! The little that the rules need to know about an account and a token Secret.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use crate::{Grant, Terms, Time, Uid, date::DateLabel};

pub type Name = Arc<str>;

/// Identifies a CA bundle, apart from its white space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaDigest(pub [u8; 12]);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub uid: Uid,
    pub created: Option<Time>,
    pub terminating: bool,
    pub secrets: Listing,
}

impl Account {
    pub fn lists(&self, secret: &str) -> bool {
        match &self.secrets {
            Listing::Names(hashes) => hashes.binary_search(&hash(secret)).is_ok(),
            Listing::TooLong => true,
        }
    }
}

/// The names under an account's `secrets`.
#[derive(Clone, Debug, PartialEq)]
pub enum Listing {
    /// Their hashes, sorted.
    Names(Box<[u64]>),
    /// More than a cache keeps. Any Secret may be among them, and only a live read can tell.
    TooLong,
}

impl Default for Listing {
    fn default() -> Self {
        Self::Names(Box::default())
    }
}

impl<S: AsRef<str>> FromIterator<S> for Listing {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut hashes: Box<[u64]> = names.into_iter().map(|name| hash(name.as_ref())).collect();
        hashes.sort_unstable();
        Self::Names(hashes)
    }
}

fn hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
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
    pub token: Token,
    pub has_namespace: bool,
    pub ca: Option<CaDigest>,
    pub last_used: DateLabel,
    pub invalid_since: DateLabel,
    /// An operator has asked the cleaner to leave it alone.
    pub keep: bool,
    /// Someone has asked for this very token to be replaced.
    pub reissue_requested: bool,
    /// Nothing shows that its token was written into this very object, so it may be from a backup.
    pub may_be_restored: bool,
    /// A note on the Secret says that the account with this UID was gone when the Secret arrived.
    /// Boxed, since it is rare.
    pub restored_from: Option<Box<Uid>>,
    /// `None` for the many that have none.
    pub terms: Option<Box<Terms>>,
}

/// What `data.token` claims to be, whatever its signature.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Token {
    #[default]
    Empty,
    Malformed,
    /// A JWT, but neither a legacy token nor one that we renew.
    OtherKind,
    /// It names this Secret, its namespace and the account in its name annotation.
    Own {
        account_uid: Uid,
    },
    Foreign(Box<Claims>),
    Renewed(Box<Grant>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claims {
    pub namespace: Name,
    pub secret: Name,
    pub account: Name,
    pub account_uid: Uid,
}

impl Claims {
    pub fn username(&self) -> String {
        username(&self.namespace, &self.account)
    }
}

/// Who an account is to the API server.
pub fn username(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// The namespace and the name of the account that a user name stands for.
pub fn account_in(username: &str) -> Option<(&str, &str)> {
    username.strip_prefix("system:serviceaccount:")?.split_once(':')
}

impl TokenSecret {
    pub fn has_token(&self) -> bool {
        self.token != Token::Empty
    }

    /// The account UID in its token, if the token was issued for this Secret.
    pub fn issued_to(&self) -> Option<&Uid> {
        match &self.token {
            Token::Own { account_uid } => Some(account_uid),
            _ => None,
        }
    }

    pub fn grant(&self) -> Option<&Grant> {
        if let Token::Renewed(grant) = &self.token { Some(grant) } else { None }
    }

    /// The account UID that it is tied to, by its annotation or else by its token.
    pub fn tied_to(&self) -> Option<&Uid> {
        self.bound_to.as_ref().or(self.issued_to())
    }

    /// Any text in the label makes the API server refuse the token.
    pub fn is_invalidated(&self) -> bool {
        matches!(self.invalid_since, DateLabel::On(_) | DateLabel::Unparsable)
    }

    /// Whether it belongs to `account`, given that the names agree.
    pub fn belongs_to(&self, account: &Account) -> bool {
        self.bound_to.as_ref().is_none_or(|uid| *uid == account.uid)
    }
}
