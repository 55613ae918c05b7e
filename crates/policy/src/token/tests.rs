use super::*;

const CA: Option<CaDigest> = Some(CaDigest([1; 16]));
const SETTINGS: Settings = Settings { ca: CA, grace_period: TimeDelta::minutes(5) };
const CREATED: Time = Time::UNIX_EPOCH;
const FILL: Verdict = Verdict::Update(Update { token: true, ca: true, namespace: true });

fn account(uid: &str) -> Account {
    Account { uid: uid.into(), ..Account::default() }
}

fn empty() -> TokenSecret {
    TokenSecret { created: Some(CREATED), ..TokenSecret::default() }
}

fn filled(uid: &str) -> TokenSecret {
    TokenSecret {
        bound_to: Some(uid.into()),
        has_token: true,
        has_namespace: true,
        ca: CA,
        ..empty()
    }
}

fn at_once(secret: &TokenSecret, lookup: Lookup<'_>) -> Verdict {
    decide(secret, None, lookup, &SETTINGS, CREATED)
}

#[test]
fn only_what_is_missing_is_written() {
    let account = account("1");
    let of = |secret| at_once(&secret, Lookup::Cached(Some(&account)));
    let only = |token, ca, namespace| Verdict::Update(Update { token, ca, namespace });
    assert_eq!(of(empty()), FILL);
    assert_eq!(of(filled("1")), Verdict::Leave);
    assert_eq!(of(TokenSecret { bound_to: None, ..filled("1") }), Verdict::Leave);
    assert_eq!(of(TokenSecret { has_token: false, ..filled("1") }), only(true, false, false));
    assert_eq!(of(TokenSecret { ca: None, ..filled("1") }), only(false, true, false));
    assert_eq!(of(TokenSecret { has_namespace: false, ..filled("1") }), only(false, false, true));
}

#[test]
fn without_a_configured_ca_the_stored_one_stands() {
    let settings = Settings { ca: None, ..SETTINGS };
    let verdict = decide(&filled("1"), None, Lookup::Live(Some(&account("1"))), &settings, CREATED);
    assert_eq!(verdict, Verdict::Leave);
}

#[test]
fn a_cache_miss_or_mismatch_asks_for_a_live_read() {
    let unbound = TokenSecret { bound_to: None, ca: None, ..filled("1") };
    assert_eq!(at_once(&unbound, Lookup::Cached(Some(&account("1")))), Verdict::Verify);
    assert_eq!(at_once(&filled("1"), Lookup::Cached(None)), Verdict::Verify);
    assert_eq!(at_once(&filled("1"), Lookup::Cached(Some(&account("2")))), Verdict::Verify);
}

#[test]
fn a_live_read_condemns_a_token_without_its_account() {
    assert_eq!(at_once(&filled("1"), Lookup::Live(None)), Verdict::Delete(Reason::AccountMissing));
    let replaced = at_once(&filled("1"), Lookup::Live(Some(&account("2"))));
    assert_eq!(replaced, Verdict::Delete(Reason::AccountReplaced));
}

#[test]
fn a_witnessed_deletion_condemns_only_secrets_bound_to_that_uid() {
    let ending = Ending::Deleted("1".into());
    let of = |secret| decide(&secret, Some(&ending), Lookup::Cached(None), &SETTINGS, CREATED);
    assert_eq!(of(filled("1")), Verdict::Delete(Reason::AccountDeleted));
    assert_eq!(of(filled("2")), Verdict::Verify);
    assert_eq!(of(TokenSecret { bound_to: None, ..filled("1") }), Verdict::Verify);
}

#[test]
fn a_secret_filled_for_an_account_that_was_already_gone_is_filled_again() {
    let ending = Ending::BeforeFill("1".into());
    let of = |lookup| decide(&filled("1"), Some(&ending), lookup, &SETTINGS, CREATED);
    let refill = Verdict::Update(Update { token: true, ..Update::default() });
    let successor = account("2");
    assert_eq!(of(Lookup::Cached(Some(&successor))), Verdict::Verify);
    assert_eq!(of(Lookup::Live(Some(&successor))), refill);
    assert!(matches!(of(Lookup::Live(None)), Verdict::Wait { .. }));
}

#[test]
fn an_empty_secret_waits_out_the_whole_grace_period() {
    let deadline = CREATED + TimeDelta::seconds(301);
    let at = |now| decide(&empty(), None, Lookup::Live(None), &SETTINGS, now);
    let waiting = Verdict::Wait { reason: Reason::AccountMissing, deadline: Some(deadline) };
    assert_eq!(at(deadline - TimeDelta::nanoseconds(1)), waiting);
    assert_eq!(at(deadline), Verdict::Delete(Reason::AccountMissing));
}

#[test]
fn a_grace_period_of_zero_deletes_at_once() {
    let settings = Settings { grace_period: TimeDelta::zero(), ..SETTINGS };
    let verdict = decide(&empty(), None, Lookup::Live(None), &settings, CREATED);
    assert_eq!(verdict, Verdict::Delete(Reason::AccountMissing));
}

#[test]
fn a_terminating_account_gets_no_new_token_and_keeps_its_old_ones() {
    let leaving = Account { terminating: true, ..account("1") };
    assert_eq!(at_once(&empty(), Lookup::Live(Some(&leaving))), wait(Reason::AccountTerminating));
    assert_eq!(at_once(&filled("1"), Lookup::Live(Some(&leaving))), Verdict::Leave);
}

fn arbitrary(rng: &mut fastrand::Rng) -> (TokenSecret, Option<Account>, Option<Ending>, Time) {
    let mut uid = || rng.choice([None, Some(Uid::from("1")), Some(Uid::from("2"))]).flatten();
    let (bound_to, live, ended) = (uid(), uid(), uid());
    let secret = TokenSecret {
        bound_to,
        terminating: rng.bool(),
        immutable: rng.bool(),
        has_token: rng.bool(),
        has_namespace: rng.bool(),
        ca: rng.choice([None, CA, Some(CaDigest([2; 16]))]).flatten(),
        ..empty()
    };
    let account = live.map(|uid| Account { terminating: rng.bool(), ..account(&uid) });
    let ending = ended.map(if rng.bool() { Ending::Deleted } else { Ending::BeforeFill });
    (secret, account, ending, CREATED + TimeDelta::seconds(rng.i64(0..600)))
}

#[test]
fn one_update_reaches_a_fixed_point_and_spares_any_token_of_the_account() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let (secret, account, ending, now) = arbitrary(&mut rng);
        let of = |secret| {
            decide(secret, ending.as_ref(), Lookup::Live(account.as_ref()), &SETTINGS, now)
        };
        assert_ne!(of(&secret), Verdict::Verify);
        let Verdict::Update(update) = of(&secret) else { continue };
        let account = account.as_ref().unwrap();
        assert!(!(update.token && secret.has_token && secret.belongs_to(account)), "{secret:?}");
        let updated = TokenSecret {
            bound_to: Some(account.uid.clone()),
            has_token: secret.has_token || update.token,
            has_namespace: secret.has_namespace || update.namespace,
            ca: if update.ca { CA } else { secret.ca },
            ..secret.clone()
        };
        assert_eq!(of(&updated), Verdict::Leave, "{secret:?}");
    }
}

#[test]
fn nothing_is_deleted_with_its_account_alive_or_on_the_word_of_the_cache() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let (secret, account, ending, now) = arbitrary(&mut rng);
        let deletes = |lookup| {
            matches!(decide(&secret, ending.as_ref(), lookup, &SETTINGS, now), Verdict::Delete(_))
        };
        if account.as_ref().is_some_and(|account| secret.belongs_to(account)) {
            assert!(!deletes(Lookup::Live(account.as_ref())), "{secret:?}");
        }
        if deletes(Lookup::Cached(account.as_ref())) {
            assert_eq!(ending, Some(Ending::Deleted(secret.bound_to.unwrap())));
        }
    }
}
