//! One token Secret's state and fate.

use std::sync::Arc;

use chrono::NaiveDate;
use sa_cluster::pod_spec::{Holders, Sample, Users};
use sa_jwt::Fingerprint;
use sa_policy::{
    Account, Reason, Token, cleanup,
    date::DateLabel,
    health::{self, Found, Signature},
};
use sa_runtime::Key;

use super::{Forecasting, Scanner, TokenSecret, Topic};
use crate::{log::Caller, rbac::Privilege};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Auto,
    Manual,
}

/// `None` stands for what does not apply, and for what could not be found out.
pub struct Row {
    pub key: Key,
    pub secret: Arc<TokenSecret>,
    pub origin: Option<Origin>,
    pub state: Reason,
    pub authenticates_as: Option<String>,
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
    pub privilege: Privilege,
    pub users: Option<Users>,
    pub copies: Option<Sample>,
    pub callers: Option<Vec<Caller>>,
}

impl Row {
    pub fn facts(&self) -> &sa_policy::TokenSecret {
        &self.secret.facts.secret
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        Some(self.secret.facts.signed.as_ref()?.fingerprint)
    }

    pub fn key_id(&self) -> Option<&str> {
        self.secret.facts.signed.as_ref()?.key_id.as_deref()
    }

    /// Whether some Pod reads it only as it starts.
    pub fn is_frozen(&self) -> bool {
        self.users.as_ref().is_some_and(|users| users.frozen.count > 0)
    }

    /// Whether a copy or a caller was found.
    pub fn is_held_elsewhere(&self) -> bool {
        self.copies.as_ref().is_some_and(|copies| copies.count > 0)
            || self.callers.iter().flatten().next().is_some()
    }

    /// Whether a Pod or a workload's template is known to name it.
    pub fn is_mounted(&self) -> bool {
        self.users.as_ref().is_some_and(|users| users.all.count > 0)
    }
}

impl Scanner<'_> {
    pub(super) fn row(
        &self,
        secret: &Arc<TokenSecret>,
        forecasting: Option<Forecasting>,
        tracked_since: Found<NaiveDate>,
    ) -> Row {
        let stock_rules = forecasting.is_some_and(|forecasting| forecasting.stock_rules);
        let settings = forecasting.zip(tracked_since.known());
        let settings = settings
            .map(|(it, tracked_since)| cleanup::Settings { period: it.period, tracked_since });
        let facts = sa_policy::TokenSecret {
            keep: secret.facts.secret.keep && !stock_rules,
            ..secret.facts.secret.clone()
        };
        let (account, origin) = (self.account(secret.facts.account.as_ref()), self.origin(secret));
        let (state, identity) = self.state(secret);

        let mut protected_by = Some(Vec::new());
        let mut forecast = cleanup::Forecast::default();
        if let (Some(Origin::Auto), Found::Is(account)) = (origin, account) {
            let holders = match stock_rules {
                true => users(&secret.key, &[&self.pods]),
                false => users(&secret.key, &[&self.pods, &self.workloads]),
            };
            let holders = holders.map(|holders| holders.all.names);
            let referenced = holders.as_ref().is_some_and(|holders| !holders.is_empty());
            let annotation = facts.keep.then(|| "annotation/keep".to_owned());
            protected_by = holders.map(|holders| annotation.into_iter().chain(holders).collect());
            if let Some(settings) = &settings {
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
        // A copied token has the rights of the account that it was issued to.
        let holder = identity.as_deref().and_then(sa_policy::account_in);
        let holder = holder
            .map(|(namespace, name)| Key::new(namespace, name))
            .or(secret.facts.account.clone());
        let last_used =
            if facts.grant().is_some() { DateLabel::Unparsable } else { facts.last_used };
        let copies =
            self.copies.as_ref().map(|all| all.get(&secret.key).cloned().unwrap_or_default());
        Row {
            privilege: self
                .rbac
                .as_ref()
                .zip(holder)
                .map_or_default(|(rbac, holder)| rbac.of(&holder)),
            users: users(&secret.key, &[&self.pods, &self.workloads]),
            copies: copies
                .filter(|copies| copies.count > 0 || !self.gaps.0.contains_key(&Topic::Copies)),
            callers: None,
            key: secret.key.clone(),
            secret: secret.clone(),
            origin,
            state,
            authenticates_as: identity.filter(|_| state.authenticates() == Some(true)),
            last_used: day(last_used),
            protected_by: protected_by.filter(|_| origin.is_some()),
            invalidates_on: day(facts.invalid_since)
                .or(forecast.mark.map(|time| time.date_naive())),
            deletes_on: forecast.delete.map(|time| time.date_naive()),
            knows_last_use: matches!(last_used, DateLabel::Absent | DateLabel::On(_)),
            knows_fate: origin == Some(Origin::Manual)
                || (origin.is_some() && tracked_since != Found::Unknown),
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
        let signature = match facts.secret.grant() {
            Some(grant) if self.disowned_cohorts.contains(&grant.cohort) => {
                Signature::IssuerUnknown
            }
            _ => signed.map_or_default(|signed| self.verifier.signature(signed)),
        };
        let state = health::of_secret(
            &facts.secret,
            signature,
            named.map(|named| named.facts.as_named_by(signed)),
            self.account(account.as_ref()),
            self.client.server_now(),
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

/// `None` if none is known, and some could not be read.
fn users(key: &Key, sources: &[&Option<Holders>]) -> Option<Users> {
    let mut users = Users::default();
    for found in sources.iter().filter_map(|holders| holders.as_ref()?.get(key)) {
        users.all.merge(&found.all);
        users.frozen.merge(&found.frozen);
    }
    (users.all.count > 0 || sources.iter().all(|holders| holders.is_some())).then_some(users)
}
