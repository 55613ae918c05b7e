//! When a Secret with a lifetime gets a new short-lived token.
//!
//! The schedule follows from the token alone, so every process arrives at the same one.

use chrono::{NaiveDate, TimeDelta};

use crate::{Account, Grant, Setting, Time, TokenSecret, date::DateLabel, duration};

/// The limits of the TokenRequest API.
const SHORTEST: TimeDelta = TimeDelta::minutes(10);
const LONGEST: TimeDelta = TimeDelta::seconds(1 << 32);
/// How late a renewal may be before someone should look.
const TOLERANCE: TimeDelta = TimeDelta::minutes(1);

/// The last-used date of a renewing Secret. The API server stamps none for a short-lived token, so
/// kube-controller-manager's cleaner would take it for unused.
pub const ALWAYS_IN_USE: NaiveDate = NaiveDate::from_ymd_opt(9999, 12, 31).expect("a date");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    RenewAt(Time),
    /// Ask for a token of this lifetime.
    Renew(TimeDelta),
    /// Its annotation is gone: hand it back to the token controller.
    Release,
}

pub fn parse_lifetime(text: &str) -> Result<TimeDelta, String> {
    let lifetime = TimeDelta::seconds(duration::parse(text)?.as_secs() as i64);
    match lifetime {
        _ if lifetime < SHORTEST => Err("the API server issues no token for under 10m".into()),
        _ if lifetime > LONGEST => Err("the API server issues no token for so long".into()),
        _ => Ok(lifetime),
    }
}

/// `is_refused` says that the API server was shown the token, and did not accept it.
pub fn decide(
    secret: &TokenSecret,
    account: Option<&Account>,
    is_refused: bool,
    now: Time,
) -> Verdict {
    let (terms, grant) = (secret.terms(), secret.grant());
    let lifetime = match (terms.lifetime, grant) {
        _ if secret.terminating => return Verdict::Leave,
        (Setting::Is(lifetime), _) => lifetime,
        // A slip of the hand must not make a token run out.
        (Setting::Unusable, Some(grant)) => grant.life().clamp(SHORTEST, LONGEST),
        (Setting::Absent, _) if terms.was_renewed || grant.is_some() => return Verdict::Release,
        _ => return Verdict::Leave,
    };
    let account = account.filter(|account| secret.belongs_to(account) && !account.terminating);
    let Some(account) = account.filter(|_| !has_ended(secret, now)) else { return Verdict::Leave };
    let is_sound = |grant: &&Grant| {
        let works = grant.is_bound_here && grant.account_uid == account.uid && !is_refused;
        let is_guarded = secret.last_used == DateLabel::On(ALWAYS_IN_USE);
        works && is_guarded && grant.life() <= lifetime && !secret.reissue_requested
    };
    match grant.filter(is_sound) {
        Some(grant) if is_last(secret, grant) => Verdict::Leave,
        Some(grant) if now < due(grant) => Verdict::RenewAt(due(grant)),
        _ => {
            let until_the_end = terms.expires.value().map(|end| end - now + TimeDelta::seconds(2));
            Verdict::Renew(lifetime.min(until_the_end.unwrap_or(LONGEST)).max(SHORTEST))
        }
    }
}

/// The token, if its readers count on another to follow it.
pub fn awaiting_successor(secret: &TokenSecret, now: Time) -> Option<&Grant> {
    let is_over = secret.terminating || has_ended(secret, now);
    secret.grant().filter(|grant| !is_over && !is_last(secret, grant))
}

pub fn is_overdue(grant: &Grant, now: Time) -> bool {
    now - due(grant) > TOLERANCE
}

fn has_ended(secret: &TokenSecret, now: Time) -> bool {
    secret.is_invalidated() || secret.terms().expires.value().is_some_and(|end| end <= now)
}

fn is_last(secret: &TokenSecret, grant: &Grant) -> bool {
    secret.terms().expires.value().is_some_and(|end| end <= grant.expires)
}

/// At half of its life, or up to a tenth of its life sooner.
fn due(grant: &Grant) -> Time {
    let head_start = grant.life() / 10 / i32::from(u16::MAX) * i32::from(grant.jitter);
    grant.issued + grant.life() / 2 - head_start
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Terms, Token};

    const START: Time = Time::UNIX_EPOCH;
    const DAY: TimeDelta = TimeDelta::days(1);
    const HOUR: TimeDelta = TimeDelta::hours(1);

    fn holding(life: TimeDelta, edit: impl FnOnce(&mut Terms, &mut Grant)) -> TokenSecret {
        let mut terms = Terms { lifetime: Setting::Is(DAY), was_renewed: true, ..Terms::default() };
        let mut grant = Grant {
            account_uid: "1".into(),
            is_bound_here: true,
            issued: START,
            expires: START + life,
            jitter: 0,
            cohort: 0,
        };
        edit(&mut terms, &mut grant);
        TokenSecret {
            token: Token::Renewed(grant.into()),
            terms: Some(terms.into()),
            last_used: DateLabel::On(ALWAYS_IN_USE),
            ..TokenSecret::default()
        }
    }

    fn at(age: TimeDelta, secret: &TokenSecret) -> Verdict {
        decide(secret, Some(&Account { uid: "1".into(), ..Account::default() }), false, START + age)
    }

    #[test]
    fn a_token_is_renewed_within_the_tenth_before_half_of_the_life_that_was_granted() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let life = TimeDelta::seconds(rng.i64(600..=86_400));
            let secret = holding(life, |_, grant| grant.jitter = rng.u16(..));
            let Verdict::RenewAt(due) = at(TimeDelta::zero(), &secret) else {
                panic!("{secret:?}")
            };
            assert!((life * 2 / 5..=life / 2).contains(&(due - START)));
            assert_eq!(at(due - START, &secret), Verdict::Renew(DAY));
            let overdue = |late| is_overdue(secret.grant().unwrap(), due + late);
            assert!(!overdue(TOLERANCE) && overdue(TOLERANCE * 2));
        }
    }

    #[test]
    fn one_that_is_broken_unguarded_too_long_lived_or_permanent_is_replaced_at_once() {
        let sound = holding(DAY, |_, _| ());
        for secret in [
            holding(DAY, |_, grant| grant.is_bound_here = false),
            holding(DAY, |_, grant| grant.account_uid = "2".into()),
            holding(DAY * 2, |_, _| ()),
            TokenSecret { last_used: DateLabel::Absent, ..sound.clone() },
            TokenSecret { reissue_requested: true, ..sound.clone() },
            TokenSecret { token: Token::Own { account_uid: "1".into() }, ..sound.clone() },
        ] {
            assert_eq!(at(HOUR, &secret), Verdict::Renew(DAY), "{secret:?}");
        }
    }

    #[test]
    fn nothing_is_issued_to_another_account_or_to_a_disabled_secret() {
        let due = holding(DAY, |_, _| ());
        for secret in [
            TokenSecret { bound_to: Some("2".into()), ..due.clone() },
            TokenSecret { invalid_since: DateLabel::Unparsable, ..due.clone() },
            TokenSecret { terminating: true, ..due.clone() },
        ] {
            assert_eq!(at(DAY, &secret), Verdict::Leave, "{secret:?}");
        }
        assert_eq!(decide(&due, None, true, START), Verdict::Leave);
    }

    #[test]
    fn an_unusable_lifetime_changes_nothing_and_a_removed_one_releases_the_secret() {
        let renewing = holding(HOUR, |terms, _| terms.lifetime = Setting::Unusable);
        assert_eq!(at(HOUR, &renewing), Verdict::Renew(HOUR));
        assert_eq!(at(HOUR, &TokenSecret { token: Token::Empty, ..renewing }), Verdict::Leave);
        let released = holding(DAY, |terms, _| terms.lifetime = Setting::Absent);
        assert_eq!(at(HOUR, &released), Verdict::Release);
        assert_eq!(at(HOUR, &TokenSecret::default()), Verdict::Leave);
        assert!(["9m59s", "1", "", "50000d"].iter().all(|text| parse_lifetime(text).is_err()));
        assert_eq!(parse_lifetime("10m"), Ok(SHORTEST));
    }

    #[test]
    fn the_last_token_is_cut_to_the_expiry_date() {
        let ending = |after| holding(DAY, |terms, _| terms.expires = Setting::Is(START + after));
        assert_eq!(
            at(HOUR * 12, &ending(HOUR * 30)),
            Verdict::Renew(HOUR * 18 + TimeDelta::seconds(2))
        );
        assert_eq!(at(HOUR * 12, &ending(DAY)), Verdict::Leave);
        assert_eq!(at(HOUR * 30, &ending(HOUR * 30)), Verdict::Leave);
        assert!(awaiting_successor(&ending(DAY), START).is_none());
        assert!(awaiting_successor(&ending(DAY * 2), START).is_some());
    }
}
