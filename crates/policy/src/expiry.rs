//! Disabling a token on a date, and deleting one that has stayed disabled.

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, TimeDelta};

use crate::{Disabler, Time, TokenSecret, date, date::DateLabel};

/// How long before an expiry its owner is warned.
pub const NOTICE: TimeDelta = TimeDelta::days(7);
/// How long a token must have been disabled before `retire` deletes it.
const QUARANTINE: TimeDelta = TimeDelta::days(7);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    ExpireAt(Time),
    Expire,
    Revive,
}

/// A date stands for its first moment in UTC.
pub fn parse(text: &str) -> Result<Time, String> {
    let time = date::parse(text).map(|day| day.and_time(NaiveTime::MIN).and_utc());
    time.or_else(|| Some(DateTime::parse_from_rfc3339(text).ok()?.to_utc()))
        .ok_or("write a date such as 2030-01-31, or a time such as 2030-01-31T17:00:00Z".into())
}

pub fn format(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Only a label that the date itself set is ever removed.
pub fn decide(secret: &TokenSecret, now: Time) -> Verdict {
    let terms = secret.terms();
    let Some(end) = terms.expires.value().filter(|_| !secret.terminating) else {
        return Verdict::Leave;
    };
    match (secret.is_invalidated(), end <= now) {
        (false, false) => Verdict::ExpireAt(end),
        (false, true) => Verdict::Expire,
        (true, false) if terms.disabled_by == Some(Disabler::Expiry) => Verdict::Revive,
        (true, _) => Verdict::Leave,
    }
}

/// Rounded up, and only within the notice.
pub fn days_left(secret: &TokenSecret, now: Time) -> Option<i64> {
    let Verdict::ExpireAt(end) = decide(secret, now) else { return None };
    (end - now <= NOTICE).then(|| (end - now - TimeDelta::nanoseconds(1)).num_days() + 1)
}

/// The day on which someone tried a disabled token. The API server stamps refused attempts too. One
/// on the very day of the label looks like the last use before it.
pub fn refused_attempt(secret: &TokenSecret) -> Option<NaiveDate> {
    match (secret.invalid_since, secret.last_used) {
        _ if secret.grant().is_some() => None,
        (DateLabel::On(disabled), DateLabel::On(used)) => (used > disabled).then_some(used),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Allowed,
    NotDisabled,
    NotBefore(NaiveDate),
    Attempted(NaiveDate),
    /// A label cannot be read, or the token is of a kind whose attempts leave no trace.
    CannotTell,
}

pub fn deletion(secret: &TokenSecret, now: Time) -> Deletion {
    let is_traceable = matches!(secret.last_used, DateLabel::Absent | DateLabel::On(_));
    let is_legacy = matches!(secret.token, crate::Token::Own { .. });
    match secret.invalid_since {
        _ if !secret.is_invalidated() => Deletion::NotDisabled,
        _ if let Some(day) = refused_attempt(secret) => Deletion::Attempted(day),
        DateLabel::On(disabled) if is_traceable && is_legacy => {
            // It may have been disabled at the very end of that day.
            let first_day = disabled + QUARANTINE + TimeDelta::days(1);
            if now.date_naive() < first_day {
                Deletion::NotBefore(first_day)
            } else {
                Deletion::Allowed
            }
        }
        _ => Deletion::CannotTell,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Setting, Terms, Token};

    fn time(text: &str) -> Time {
        parse(text).unwrap()
    }

    fn day(text: &str) -> NaiveDate {
        date::parse(text).unwrap()
    }

    fn expiring(label: Option<&str>, disabled_by: Option<Disabler>) -> TokenSecret {
        let terms =
            Terms { expires: Setting::Is(time("2030-01-10")), disabled_by, ..Terms::default() };
        TokenSecret {
            token: Token::Own { account_uid: "1".into() },
            terms: Some(terms.into()),
            invalid_since: DateLabel::read(label),
            ..TokenSecret::default()
        }
    }

    #[test]
    fn a_date_begins_at_midnight_in_utc_and_a_time_may_have_an_offset() {
        assert_eq!(time("2030-01-10"), time("2030-01-10T02:00:00+02:00"));
        assert!(
            ["2030-1-10", "10/01/2030", "2030-01-10T00:00:00", ""]
                .iter()
                .all(|it| parse(it).is_err())
        );
    }

    #[test]
    fn it_expires_at_the_moment_after_a_week_of_notice() {
        let secret = expiring(None, None);
        assert_eq!(
            decide(&secret, time("2030-01-09T23:59:59Z")),
            Verdict::ExpireAt(time("2030-01-10"))
        );
        assert_eq!(decide(&secret, time("2030-01-10")), Verdict::Expire);
        let times = [
            "2030-01-02T23:59:59Z",
            "2030-01-03",
            "2030-01-09",
            "2030-01-09T23:59:59Z",
            "2030-01-10",
        ];
        assert_eq!(
            times.map(|now| days_left(&secret, time(now))),
            [None, Some(7), Some(1), Some(1), None]
        );
    }

    #[test]
    fn a_later_date_revives_only_what_a_date_disabled() {
        let verdict = |by| decide(&expiring(Some("2029-01-01"), by), time("2030-01-01"));
        assert_eq!(verdict(Some(Disabler::Expiry)), Verdict::Revive);
        assert_eq!([verdict(Some(Disabler::Retire)), verdict(None)], [Verdict::Leave; 2]);
    }

    #[test]
    fn deletion_takes_a_whole_week_with_no_attempt() {
        let verdict = |label, used, now| {
            let secret = TokenSecret { last_used: DateLabel::read(used), ..expiring(label, None) };
            deletion(&secret, time(now))
        };
        let label = Some("2030-01-10");
        assert_eq!(verdict(None, None, "2031-01-01"), Deletion::NotDisabled);
        assert_eq!(
            verdict(label, None, "2030-01-17T23:59:59Z"),
            Deletion::NotBefore(day("2030-01-18"))
        );
        assert_eq!(verdict(label, label, "2030-01-18"), Deletion::Allowed);
        assert_eq!(
            verdict(label, Some("2030-01-11"), "2031-01-01"),
            Deletion::Attempted(day("2030-01-11"))
        );
        assert_eq!(verdict(label, Some("junk"), "2031-01-01"), Deletion::CannotTell);
        assert_eq!(verdict(Some("junk"), None, "2031-01-01"), Deletion::CannotTell);
    }
}
