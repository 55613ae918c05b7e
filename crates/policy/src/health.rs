//! Whether the API server accepts a token, worked out without showing it the token.
//!
//! Showing it a legacy token counts as a use, which would keep the cleaner away for another year.

use chrono::TimeDelta;

use crate::{Account, Grant, Reason, Time, Token, TokenSecret, Uid};

/// What the API server allows after an expiry or a deletion timestamp.
const LEEWAY: TimeDelta = TimeDelta::minutes(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signature {
    Valid,
    /// The server trusts the key that the token names, but this signature was not checked.
    KeyTrusted,
    Invalid,
    KeyUntrusted,
    IssuerUnknown,
    #[default]
    Unknown,
}

impl Signature {
    pub fn rejection(self) -> Option<Reason> {
        match self {
            Self::Invalid => Some(Reason::BadSignature),
            Self::KeyUntrusted => Some(Reason::KeyUntrusted),
            Self::IssuerUnknown => Some(Reason::IssuerUnknown),
            Self::Valid | Self::KeyTrusted | Self::Unknown => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found<T> {
    Is(T),
    Missing,
    Unknown,
}

impl<T> Found<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Found<U> {
        match self {
            Self::Is(found) => Found::Is(change(found)),
            Self::Missing => Found::Missing,
            Self::Unknown => Found::Unknown,
        }
    }

    pub fn as_ref(&self) -> Found<&T> {
        match self {
            Self::Is(found) => Found::Is(found),
            Self::Missing => Found::Missing,
            Self::Unknown => Found::Unknown,
        }
    }

    pub fn known(self) -> Option<T> {
        match self {
            Self::Is(found) => Some(found),
            _ => None,
        }
    }

    fn judge(self, missing: Reason, found: impl FnOnce(T) -> Reason) -> Reason {
        match self {
            Self::Is(object) => found(object),
            Self::Missing => missing,
            Self::Unknown => Reason::Unverified,
        }
    }
}

impl<T> From<Option<T>> for Found<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::Missing, Self::Is)
    }
}

/// The Secret that a legacy token names, which is not always the one that it was found in.
#[derive(Clone, Copy, Debug)]
pub struct NamedSecret<'a> {
    pub secret: &'a TokenSecret,
    pub holds_the_token: bool,
}

/// An object that a bound token depends on.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub same_uid: bool,
    pub deleted: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub struct BoundToken {
    pub not_before: Option<Time>,
    pub expires: Option<Time>,
    pub account: Found<Anchor>,
    /// The object that it is bound to, and one that a claim of an unknown kind names.
    pub objects: [Option<Found<Anchor>>; 2],
}

/// The state of the token in `secret`. `named` and `account` are those that the token names.
pub fn of_secret(
    secret: &TokenSecret,
    signature: Signature,
    named: Found<NamedSecret<'_>>,
    account: Found<&Account>,
    now: Time,
) -> Reason {
    match &secret.token {
        Token::Renewed(grant) => match of_grant(grant, secret, signature, account, now) {
            Reason::Expired if secret.is_invalidated() => Reason::Invalidated,
            state => state,
        },
        Token::Empty => Reason::Empty,
        Token::Malformed => Reason::Malformed,
        Token::OtherKind => Reason::Unverified,
        Token::Own { account_uid } => of_legacy(account_uid, signature, named, account),
        Token::Foreign(claims) => match of_legacy(&claims.account_uid, signature, named, account) {
            Reason::Valid => Reason::ForeignToken,
            other => other,
        },
    }
}

fn of_grant(
    grant: &Grant,
    secret: &TokenSecret,
    signature: Signature,
    account: Found<&Account>,
    now: Time,
) -> Reason {
    let anchor = |same_uid, terminating: bool| Anchor {
        same_uid,
        deleted: terminating.then_some(Time::UNIX_EPOCH),
    };
    let token = BoundToken {
        not_before: None,
        expires: Some(grant.expires),
        account: account
            .map(|account| anchor(account.uid == grant.account_uid, account.terminating)),
        objects: [Some(Found::Is(anchor(grant.is_bound_here, secret.terminating))), None],
    };
    of_bound(&token, signature, now)
}

pub fn of_legacy(
    account_uid: &Uid,
    signature: Signature,
    named: Found<NamedSecret<'_>>,
    account: Found<&Account>,
) -> Reason {
    let account = account.judge(Reason::AccountMissing, |account| match account {
        _ if account.uid != *account_uid => Reason::AccountReplaced,
        _ if account.terminating => Reason::AccountTerminating,
        _ => Reason::Valid,
    });
    let named =
        named.judge(Reason::Revoked, |NamedSecret { secret, holds_the_token }| match secret {
            _ if !holds_the_token || secret.terminating => Reason::Revoked,
            _ if secret.is_invalidated() => Reason::Invalidated,
            _ => Reason::Valid,
        });
    worst(signature, [account, named])
}

pub fn of_bound(token: &BoundToken, signature: Signature, now: Time) -> Reason {
    let past = |time: Option<Time>| time.is_some_and(|time| time < now - LEEWAY);
    let validity = match token.not_before {
        _ if past(token.expires) => Reason::Expired,
        Some(start) if now + LEEWAY < start => Reason::NotYetValid,
        _ => Reason::Valid,
    };
    let anchor = |found: Found<Anchor>, [missing, replaced, deleted]: [Reason; 3]| {
        found.judge(missing, |anchor| match anchor {
            _ if !anchor.same_uid => replaced,
            _ if past(anchor.deleted) => deleted,
            _ => Reason::Valid,
        })
    };
    let account = anchor(
        token.account,
        [Reason::AccountMissing, Reason::AccountReplaced, Reason::AccountTerminating],
    );
    let [object, other] = token.objects.map(|object| {
        object.map_or(Reason::Valid, |object| anchor(object, [Reason::BoundObjectGone; 3]))
    });
    worst(signature, [validity, account, object, other])
}

/// For a legacy token with no cluster at hand.
pub fn of_signature(signature: Signature) -> Reason {
    worst(signature, [])
}

/// One certain fault decides. Short of that, one doubt does.
fn worst<const N: usize>(signature: Signature, findings: [Reason; N]) -> Reason {
    let doubt = if signature == Signature::Unknown { Reason::Unverified } else { Reason::Valid };
    let findings = [signature.rejection().unwrap_or(doubt)].into_iter().chain(findings);
    let rank = |reason: &Reason| {
        (!reason.is_dead(), *reason != Reason::Invalidated, *reason == Reason::Valid)
    };
    findings.min_by_key(rank).unwrap_or(doubt)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::date::DateLabel;

    fn legacy(signature: Signature, secret: &TokenSecret, account: Found<&Account>) -> Reason {
        of_legacy(
            &"1".into(),
            signature,
            Found::Is(NamedSecret { secret, holds_the_token: true }),
            account,
        )
    }

    #[test]
    fn a_certain_fault_outranks_a_mark_and_a_mark_outranks_a_doubt() {
        let account = Account { uid: "1".into(), ..Account::default() };
        let plain = TokenSecret::default();
        let marked = TokenSecret { invalid_since: DateLabel::Unparsable, ..plain.clone() };
        assert_eq!(legacy(Signature::Valid, &plain, Found::Is(&account)), Reason::Valid);
        assert_eq!(legacy(Signature::Unknown, &plain, Found::Is(&account)), Reason::Unverified);
        assert_eq!(legacy(Signature::Valid, &plain, Found::Unknown), Reason::Unverified);
        assert_eq!(legacy(Signature::Unknown, &marked, Found::Unknown), Reason::Invalidated);
        assert_eq!(legacy(Signature::Unknown, &marked, Found::Missing), Reason::AccountMissing);
        assert_eq!(legacy(Signature::KeyUntrusted, &marked, Found::Unknown), Reason::KeyUntrusted);
    }

    #[test]
    fn a_bound_token_outlives_its_expiry_and_its_object_by_a_minute() {
        let (then, alive) = (Time::UNIX_EPOCH, Found::Is(Anchor { same_uid: true, deleted: None }));
        let plain = BoundToken {
            not_before: None,
            expires: None,
            account: alive,
            objects: [Some(alive), None],
        };
        let leaving = Found::Is(Anchor { same_uid: true, deleted: Some(then) });
        for (token, reason) in [
            (BoundToken { expires: Some(then), ..plain }, Reason::Expired),
            (BoundToken { account: leaving, ..plain }, Reason::AccountTerminating),
            (BoundToken { objects: [Some(leaving), None], ..plain }, Reason::BoundObjectGone),
        ] {
            assert_eq!(of_bound(&token, Signature::Valid, then + LEEWAY), Reason::Valid);
            assert_eq!(
                of_bound(&token, Signature::Valid, then + LEEWAY + TimeDelta::seconds(1)),
                reason
            );
        }
        let early = BoundToken { not_before: Some(then + LEEWAY * 2), ..plain };
        assert_eq!(of_bound(&early, Signature::Valid, then), Reason::NotYetValid);
    }
}
