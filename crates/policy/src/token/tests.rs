use std::assert_matches;

use super::*;

const CA: Option<CaDigest> = Some(CaDigest([1; 12]));
const SETTINGS: Settings = Settings { ca: CA, grace_period: TimeDelta::minutes(5) };
const CREATED: Time = Time::UNIX_EPOCH;
const FILL: Verdict = Verdict::Update(Update {
    token: true,
    ca: true,
    namespace: true,
    forget_restore: false,
    occasion: None,
});

fn account(uid: &str) -> Account {
    Account { uid: uid.into(), ..Account::default() }
}

fn empty() -> TokenSecret {
    TokenSecret { created: Some(CREATED), ..TokenSecret::default() }
}

fn filled(uid: &str) -> TokenSecret {
    TokenSecret {
        bound_to: Some(uid.into()),
        token: Token::Own { account_uid: uid.into() },
        has_namespace: true,
        ca: CA,
        ..empty()
    }
}

fn at_once(secret: &TokenSecret, lookup: Lookup<'_>) -> Verdict {
    decide(secret, &Evidence::default(), lookup, &SETTINGS, CREATED)
}

#[test]
fn only_what_is_missing_is_written() {
    let account = account("1");
    let of = |secret| at_once(&secret, Lookup::Cached(Some(&account)));
    let only = |token, ca, namespace| {
        Verdict::Update(Update { token, ca, namespace, ..Update::default() })
    };
    assert_eq!(of(empty()), FILL);
    assert_eq!(of(filled("1")), Verdict::Leave);
    assert_eq!(of(TokenSecret { bound_to: None, ..filled("1") }), Verdict::Leave);
    assert_eq!(of(TokenSecret { token: Token::Empty, ..filled("1") }), only(true, false, false));
    assert_eq!(of(TokenSecret { ca: None, ..filled("1") }), only(false, true, false));
    assert_eq!(of(TokenSecret { has_namespace: false, ..filled("1") }), only(false, false, true));
}

#[test]
fn without_a_configured_ca_the_stored_one_stands() {
    let settings = Settings { ca: None, ..SETTINGS };
    let verdict = decide(
        &filled("1"),
        &Evidence::default(),
        Lookup::Live(Some(&account("1"))),
        &settings,
        CREATED,
    );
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
    let evidence = Evidence { ending: Some(Ending::Deleted("1".into())), ..Evidence::default() };
    let of = |secret| decide(&secret, &evidence, Lookup::Cached(None), &SETTINGS, CREATED);
    assert_eq!(of(filled("1")), Verdict::Delete(Reason::AccountDeleted));
    assert_eq!(of(filled("2")), Verdict::Verify);
    assert_eq!(of(TokenSecret { bound_to: None, ..filled("1") }), Verdict::Verify);
}

#[test]
fn a_secret_filled_for_an_account_that_was_already_gone_is_filled_again() {
    let evidence =
        Evidence { ending: Some(Ending::BeforeBinding("1".into())), ..Evidence::default() };
    let of = |lookup| decide(&filled("1"), &evidence, lookup, &SETTINGS, CREATED);
    let successor = account("2");
    assert_eq!(of(Lookup::Cached(Some(&successor))), Verdict::Verify);
    assert_eq!(of(Lookup::Live(Some(&successor))), renewal(Reason::Restored));
    assert_matches!(of(Lookup::Live(None)), Verdict::Wait { .. });
}

#[test]
fn an_empty_secret_waits_out_the_whole_grace_period() {
    let deadline = CREATED + TimeDelta::seconds(301);
    let at = |now| decide(&empty(), &Evidence::default(), Lookup::Live(None), &SETTINGS, now);
    let waiting = Verdict::Wait { reason: Reason::AccountMissing, deadline: Some(deadline) };
    assert_eq!(at(deadline - TimeDelta::nanoseconds(1)), waiting);
    assert_eq!(at(deadline), Verdict::Delete(Reason::AccountMissing));
}

#[test]
fn a_grace_period_of_zero_deletes_at_once() {
    let settings = Settings { grace_period: TimeDelta::zero(), ..SETTINGS };
    let verdict = decide(&empty(), &Evidence::default(), Lookup::Live(None), &settings, CREATED);
    assert_eq!(verdict, Verdict::Delete(Reason::AccountMissing));
}

#[test]
fn a_terminating_account_gets_no_new_token_and_keeps_its_old_ones() {
    let leaving = Account { terminating: true, ..account("1") };
    assert_eq!(at_once(&empty(), Lookup::Live(Some(&leaving))), wait(Reason::AccountTerminating));
    assert_eq!(at_once(&filled("1"), Lookup::Live(Some(&leaving))), Verdict::Leave);
}

fn renewal(occasion: Reason) -> Verdict {
    Verdict::Update(Update { token: true, occasion: Some(occasion), ..Update::default() })
}

fn created(seconds: i64, uid: &str) -> Account {
    Account { created: Some(CREATED + TimeDelta::seconds(seconds)), ..account(uid) }
}

#[test]
fn a_secret_counts_as_restored_only_if_it_is_strictly_younger_or_was_seen_arriving() {
    let replaced = Verdict::Delete(Reason::AccountReplaced);
    assert_eq!(
        at_once(&filled("1"), Lookup::Live(Some(&created(-1, "2")))),
        renewal(Reason::Restored)
    );
    assert_eq!(at_once(&filled("1"), Lookup::Live(Some(&created(0, "2")))), replaced);

    let (seen, later) =
        (Evidence { born_with: Some("1".into()), ..Evidence::default() }, created(9, "2"));
    let of = |secret, account| decide(&secret, &seen, Lookup::Live(account), &SETTINGS, CREATED);
    assert_eq!(of(filled("1"), Some(&later)), renewal(Reason::Restored));
    assert_matches!(of(filled("1"), None), Verdict::Wait { deadline: Some(_), .. });
    assert_eq!(of(TokenSecret { token: Token::Malformed, ..filled("1") }, Some(&later)), replaced);
}

#[test]
fn a_deletion_seen_before_a_break_needs_a_live_read() {
    let evidence =
        Evidence { ending: Some(Ending::Unconfirmed("1".into())), ..Evidence::default() };
    let secret = TokenSecret { may_be_restored: true, ..filled("1") };
    let of = |lookup| decide(&secret, &evidence, lookup, &SETTINGS, CREATED);
    let back = account("1");
    assert_eq!(of(Lookup::Cached(None)), Verdict::Verify);
    assert_eq!(of(Lookup::Live(Some(&back))), Verdict::Leave);
    assert_eq!(of(Lookup::Live(None)), Verdict::Delete(Reason::AccountMissing));
}

#[test]
fn a_note_on_the_secret_stands_in_for_having_seen_it_arrive() {
    let unseen = TokenSecret { may_be_restored: true, ..filled("1") };
    assert_matches!(at_once(&unseen, Lookup::Live(None)), Verdict::Wait { .. });
    let (noted, later) =
        (TokenSecret { restored_from: Some(Box::new("1".into())), ..filled("1") }, created(9, "2"));
    let forget = Update { forget_restore: true, ..Update::default() };
    assert_eq!(
        at_once(&noted, Lookup::Live(Some(&later))),
        Verdict::Update(Update { token: true, occasion: Some(Reason::Restored), ..forget })
    );
    assert_eq!(at_once(&noted, Lookup::Live(Some(&account("1")))), Verdict::Update(forget));
}

#[test]
fn without_its_annotation_a_restored_token_is_replaced_only_if_it_is_provably_ours() {
    let (stripped, live) = (TokenSecret { bound_to: None, ..filled("1") }, created(-1, "2"));
    let of = |signature| {
        decide(
            &stripped,
            &Evidence { signature, ..Evidence::default() },
            Lookup::Live(Some(&live)),
            &SETTINGS,
            CREATED,
        )
    };
    assert_eq!(of(Signature::Valid), renewal(Reason::Restored));
    for doubt in
        [Signature::KeyTrusted, Signature::Unknown, Signature::Invalid, Signature::KeyUntrusted]
    {
        assert_eq!(of(doubt), Verdict::Leave);
    }
}

#[test]
fn a_request_replaces_any_token_but_a_working_one_under_the_current_key() {
    let (asked, live) = (TokenSecret { reissue_requested: true, ..filled("1") }, account("1"));
    let of = |signature, signed_by_current_key| {
        let evidence = Evidence { signature, signed_by_current_key, ..Evidence::default() };
        decide(&asked, &evidence, Lookup::Live(Some(&live)), &SETTINGS, CREATED)
    };
    let refusal = Update { occasion: Some(Reason::ReissueRefused), ..Update::default() };
    assert_eq!(of(Signature::Valid, true), Verdict::Update(refusal));
    assert_eq!(of(Signature::KeyTrusted, true), Verdict::Leave);
    assert_eq!(of(Signature::Valid, false), renewal(Reason::Reissued));
    assert_eq!(of(Signature::Invalid, true), renewal(Reason::Reissued));
}

fn arbitrary(rng: &mut fastrand::Rng) -> (TokenSecret, Option<Account>, Evidence, Time) {
    let mut uid = || rng.choice([None, Some(Uid::from("1")), Some(Uid::from("2"))]).flatten();
    let (bound_to, issued_to, live, ended, born_with) = (uid(), uid(), uid(), uid(), uid());
    let restored_from = uid().map(Box::new);
    let other = if rng.bool() { Token::Empty } else { Token::Malformed };
    let secret = TokenSecret {
        bound_to,
        terminating: rng.bool(),
        immutable: rng.bool(),
        token: issued_to.map_or(other, |account_uid| Token::Own { account_uid }),
        has_namespace: rng.bool(),
        ca: rng.choice([None, CA, Some(CaDigest([2; 12]))]).flatten(),
        reissue_requested: rng.u8(..4) == 0,
        may_be_restored: rng.bool(),
        restored_from,
        ..empty()
    };
    let account = live.map(|uid| Account {
        terminating: rng.bool(),
        ..created(rng.i64(-1..=1), &uid.to_string())
    });
    let evidence = Evidence {
        ending: ended.map(if rng.bool() { Ending::Deleted } else { Ending::BeforeBinding }),
        born_with,
        signature: rng.choice([Signature::Valid, Signature::Invalid, Signature::Unknown]).unwrap(),
        signed_by_current_key: rng.bool(),
    };
    (secret, account, evidence, CREATED + TimeDelta::seconds(rng.i64(0..600)))
}

#[test]
fn one_update_reaches_a_fixed_point_and_replaces_no_working_token_unasked() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..50_000 {
        let (secret, account, evidence, now) = arbitrary(&mut rng);
        let of = |secret| decide(secret, &evidence, Lookup::Live(account.as_ref()), &SETTINGS, now);
        assert_ne!(of(&secret), Verdict::Verify);
        let Verdict::Update(update) = of(&secret) else { continue };
        let account_uid = account.as_ref().unwrap().uid.clone();
        let spared = secret.issued_to() == Some(&account_uid) || secret.token == Token::Malformed;
        assert!(!(update.token && spared) || secret.reissue_requested, "{secret:?}");
        let updated = TokenSecret {
            bound_to: Some(account_uid.clone()),
            token: if update.token { Token::Own { account_uid } } else { secret.token.clone() },
            has_namespace: secret.has_namespace || update.namespace,
            ca: if update.ca { CA } else { secret.ca },
            reissue_requested: false,
            restored_from: secret.restored_from.clone().filter(|_| !update.forget_restore),
            ..secret.clone()
        };
        assert_eq!(of(&updated), Verdict::Leave, "{secret:?}");
    }
}

#[test]
fn nothing_is_deleted_with_its_account_alive_or_lost_on_the_word_of_the_cache() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..50_000 {
        let (secret, account, evidence, now) = arbitrary(&mut rng);
        let of = |lookup| decide(&secret, &evidence, lookup, &SETTINGS, now);
        if account.as_ref().is_some_and(|account| secret.belongs_to(account)) {
            assert!(
                !matches!(of(Lookup::Live(account.as_ref())), Verdict::Delete(_)),
                "{secret:?}"
            );
        }
        match of(Lookup::Cached(account.as_ref())) {
            Verdict::Delete(_) => {
                assert_eq!(evidence.ending, Some(Ending::Deleted(secret.bound_to.unwrap())))
            }
            Verdict::Update(update) => assert!(!(update.token && secret.has_token()), "{secret:?}"),
            _ => {}
        }
    }
}
