//! One token Secret's state and fate.

use std::sync::Arc;

use chrono::NaiveDate;
use sa_policy::{
    Account, Reason, Token, Uid, cleanup,
    date::DateLabel,
    health::{self, Found},
};
use sa_runtime::Key;

use super::{Scanner, TokenSecret};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Auto,
    Manual,
}

/// `None` stands for what does not apply, and for what could not be found out.
#[derive(Debug)]
pub struct Row {
    pub key: Key,
    pub uid: Uid,
    pub fingerprint: Option<u128>,
    pub account: Option<Key>,
    pub origin: Option<Origin>,
    pub state: Reason,
    pub authenticates_as: Option<String>,
    pub key_id: Option<Arc<str>>,
    pub last_used: Option<NaiveDate>,
    pub protected_by: Option<Vec<String>>,
    /// For a token that is marked already, the day of its mark.
    pub invalidates_on: Option<NaiveDate>,
    pub deletes_on: Option<NaiveDate>,
    /// A date above that is `None` stands for "never" only if it is known.
    pub knows_last_use: bool,
    pub knows_fate: bool,
    /// Why it could not be given a new token.
    pub obstacle: Option<Reason>,
}

impl Scanner<'_> {
    pub(super) fn row(
        &self,
        secret: &TokenSecret,
        settings: Option<&cleanup::Settings>,
        tracked: bool,
        stock_rules: bool,
    ) -> Row {
        let facts = sa_policy::TokenSecret {
            keep: secret.facts.secret.keep && !stock_rules,
            ..secret.facts.secret.clone()
        };
        let (account, origin) = (self.account(secret.facts.account.as_ref()), self.origin(secret));
        let (state, identity) = self.state(secret);

        let mut protected_by = Some(Vec::new());
        let mut forecast = cleanup::Forecast::default();
        if let (Some(Origin::Auto), Found::Is(account)) = (origin, account) {
            let holders = self
                .references
                .as_ref()
                .map(|all| all.get(&secret.key).cloned().unwrap_or_default());
            let referenced = matches!(&holders, Found::Is(holders) if !holders.is_empty());
            let annotation = facts.keep.then(|| "annotation/keep".to_owned());
            protected_by =
                holders.known().map(|holders| annotation.into_iter().chain(holders).collect());
            if let Some(settings) = settings {
                forecast = cleanup::forecast(
                    secret.key.name(),
                    &facts,
                    Some(account),
                    referenced,
                    settings,
                    self.client.now(),
                );
            }
        }
        let day = |label| match label {
            DateLabel::On(day) => Some(day),
            _ => None,
        };
        Row {
            key: secret.key.clone(),
            uid: secret.uid.clone(),
            fingerprint: secret.facts.signed.as_ref().map(|signed| signed.fingerprint),
            account: secret.facts.account.clone(),
            origin,
            state,
            authenticates_as: identity.filter(|_| state.authenticates() == Some(true)),
            key_id: secret.facts.signed.as_ref().and_then(|signed| signed.key_id.clone()),
            last_used: day(facts.last_used),
            protected_by: protected_by.filter(|_| origin.is_some()),
            invalidates_on: day(facts.invalid_since)
                .or(forecast.mark.map(|time| time.date_naive())),
            deletes_on: forecast.delete.map(|time| time.date_naive()),
            knows_last_use: matches!(facts.last_used, DateLabel::Absent | DateLabel::On(_)),
            knows_fate: origin == Some(Origin::Manual)
                || (origin.is_some() && (settings.is_some() || !tracked)),
            obstacle: match account {
                _ if facts.immutable => Some(Reason::Immutable),
                Found::Missing => Some(Reason::AccountMissing),
                Found::Is(account) if account.terminating => Some(Reason::AccountTerminating),
                Found::Is(account) if !facts.belongs_to(account) => Some(Reason::AccountReplaced),
                Found::Is(_) => facts.terminating.then_some(Reason::Revoked),
                Found::Unknown => Some(Reason::Unverified),
            },
        }
    }

    pub(super) fn origin(&self, secret: &TokenSecret) -> Option<Origin> {
        let account = self.account(secret.facts.account.as_ref());
        let auto =
            cleanup::is_auto_generated(secret.key.name(), &secret.facts.secret, account.known());
        (account != Found::Unknown).then_some(if auto { Origin::Auto } else { Origin::Manual })
    }

    fn state(&self, secret: &TokenSecret) -> (Reason, Option<String>) {
        let (facts, signed) = (&secret.facts, secret.facts.signed.as_ref());
        if let (Token::OtherKind, Some(review)) =
            (&facts.secret.token, self.reviewed.get(&secret.key))
        {
            let state = match review.user {
                Some(_) => Reason::ForeignToken,
                // Whoever it is meant for may well accept it.
                None if review.is_for_another_audience() => Reason::Unverified,
                None => Reason::Malformed,
            };
            return (state, review.user.clone());
        }
        let (named, account) = facts.named_by_token(&secret.key).unzip();
        let named = named.map_or(Found::Missing, |key| match self.secret(&key) {
            Some(named) => Found::Is(named),
            None => self.named_secrets.get(&key).map_or(Found::Unknown, Found::as_ref),
        });
        let signature = signed.map(|signed| self.verifier.signature(signed)).unwrap_or_default();
        let state = health::of_secret(
            &facts.secret,
            signature,
            named.map(|named| named.facts.as_named_by(signed)),
            self.account(account.as_ref()),
        );
        (state, account.map(|account| sa_policy::username(account.namespace(), account.name())))
    }

    fn account(&self, key: Option<&Key>) -> Found<&Account> {
        match key.map(|key| self.accounts.get(key)) {
            Some(Some(found)) => found.as_ref().map(|account| &account.facts.0),
            Some(None) if !self.accounts_listed => Found::Unknown,
            _ => Found::Missing,
        }
    }
}
