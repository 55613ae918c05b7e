use super::*;

fn time(text: &str) -> Time {
    format!("{text}Z").parse().unwrap()
}

fn on(text: &str) -> DateLabel {
    DateLabel::read(Some(text))
}

fn settings(since: &str) -> Settings {
    Settings { period: TimeDelta::hours(8760), tracked_since: since.parse().unwrap() }
}

fn owner() -> Account {
    Account { uid: "1".into(), secrets: ["s"].into_iter().collect(), ..Account::default() }
}

fn ancient() -> TokenSecret {
    TokenSecret { created: Some(time("2020-01-01T00:00:00")), ..TokenSecret::default() }
}

fn decide(
    name: &str,
    secret: &TokenSecret,
    account: Option<&Account>,
    referenced: bool,
    settings: &Settings,
    now: Time,
) -> Verdict {
    forecast(name, secret, account, referenced, settings, now).verdict_at(now)
}

#[track_caller]
fn assert_first_acts(secret: &TokenSecret, since: &str, at: &str, verdict: Verdict) {
    let of = |now| decide("s", secret, Some(&owner()), false, &settings(since), now);
    assert_eq!(of(time(at) - TimeDelta::nanoseconds(1)), Verdict::Leave);
    assert_eq!(of(time(at)), verdict);
}

#[test]
fn tracking_must_have_run_for_a_period_from_the_end_of_its_first_day() {
    assert_first_acts(&ancient(), "2025-03-10", "2026-03-11T00:00:00", Verdict::Mark);
}

#[test]
fn a_secret_must_be_strictly_older_than_the_period() {
    let secret = TokenSecret { created: Some(time("2025-03-10T12:00:00")), ..ancient() };
    assert_first_acts(&secret, "2020-01-01", "2026-03-10T12:00:00.000000001", Verdict::Mark);
}

#[test]
fn a_use_protects_for_a_period_from_the_end_of_its_day() {
    let secret = TokenSecret { last_used: on("2025-03-10"), ..ancient() };
    assert_first_acts(&secret, "2020-01-01", "2026-03-11T00:00:00", Verdict::Mark);
}

#[test]
fn a_marked_token_is_deleted_a_period_after_the_end_of_that_day() {
    let secret = TokenSecret { invalid_since: on("2026-03-11"), ..ancient() };
    assert_first_acts(&secret, "2020-01-01", "2027-03-12T00:00:00", Verdict::Delete);
}

#[test]
fn any_one_protection_is_enough() {
    let now = time("2030-01-01T00:00:00");
    let of = |secret: TokenSecret, account: Option<Account>, referenced| {
        decide("s", &secret, account.as_ref(), referenced, &settings("2020-01-01"), now)
    };
    assert_eq!(of(ancient(), Some(owner()), false), Verdict::Mark);
    assert_eq!(of(ancient(), Some(owner()), true), Verdict::Leave);
    assert_eq!(of(ancient(), None, false), Verdict::Leave);
    assert_eq!(of(ancient(), Some(Account::default()), false), Verdict::Leave);
    for secret in [
        TokenSecret { keep: true, ..ancient() },
        TokenSecret { terminating: true, ..ancient() },
        TokenSecret { created: None, ..ancient() },
        TokenSecret { bound_to: Some("2".into()), ..ancient() },
        TokenSecret { last_used: DateLabel::Empty, ..ancient() },
        TokenSecret { last_used: DateLabel::Unparsable, ..ancient() },
        TokenSecret { last_used: on("9999-12-31"), ..ancient() },
    ] {
        assert_eq!(of(secret.clone(), Some(owner()), false), Verdict::Leave, "{secret:?}");
    }
}

/// The rules above look forward from each date. Kubernetes states them backward from a cutoff.
#[test]
fn verdicts_agree_with_the_cutoff_form_of_the_rules_and_a_mark_settles() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut instant = || Time::UNIX_EPOCH + TimeDelta::hours(6 * rng.i64(0..40));
    for _ in 0..50_000 {
        let (now, created) = (instant() + TimeDelta::days(5), instant());
        let period = instant() - Time::UNIX_EPOCH + TimeDelta::hours(6);
        let [since, used, marked] = [(); 3].map(|()| instant().date_naive());
        let settings = Settings { period, tracked_since: since };
        let of = |invalid_since| {
            let last_used = DateLabel::On(used);
            let secret =
                TokenSecret { created: Some(created), last_used, invalid_since, ..ancient() };
            decide("s", &secret, Some(&owner()), false, &settings, now)
        };
        let cutoff = now - period;
        let unused = since < cutoff.date_naive() && created < cutoff && used < cutoff.date_naive();
        assert_eq!(of(DateLabel::Absent) == Verdict::Mark, unused);
        let expired = unused && marked < cutoff.date_naive();
        assert_eq!(of(DateLabel::On(marked)) == Verdict::Delete, expired);
        assert_eq!(of(DateLabel::On(now.date_naive())), Verdict::Leave);
    }
}

#[test]
fn a_forecast_gives_both_dates_and_never_a_past_one() {
    let secret = TokenSecret { last_used: on("2025-03-10"), ..ancient() };
    let at =
        |now| forecast("s", &secret, Some(&owner()), false, &settings("2020-01-01"), time(now));
    let dates = |mark, delete| Forecast { mark: Some(time(mark)), delete: Some(time(delete)) };
    assert_eq!(at("2025-06-01T00:00:00"), dates("2026-03-11T00:00:00", "2027-03-12T00:00:00"));
    assert_eq!(at("2029-06-01T08:00:00"), dates("2029-06-01T08:00:00", "2030-06-02T00:00:00"));
}
