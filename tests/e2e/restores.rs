use crate::support::*;

fn stripped(secret: &Value) -> Value {
    let mut secret = backup_of(secret);
    secret["metadata"]["annotations"].as_object_mut().unwrap().remove(ACCOUNT_UID);
    secret
}

/// A filled Secret of account `a`, after both have been deleted.
fn lost(ns: &Namespace<'_>) -> Value {
    ns.account("a", &[]);
    ns.filled("s", "a");
    let saved = ns.get(SECRETS, "s");
    ns.delete(ACCOUNTS, "a");
    ns.wait_until_gone(SECRETS, "s");
    saved
}

#[test]
fn a_namespace_saved_emptied_and_applied_in_either_order_ends_with_working_tokens() {
    let cluster = Cluster::take();
    let controller = cluster.controller(&[]);
    for order in ["secrets,serviceaccounts", "serviceaccounts,secrets"] {
        let ns = cluster.namespace();
        ns.account("a", &[]);
        let secrets = [("of-a", "a"), ("of-default", "default")];
        let before = secrets.map(|(secret, account)| ns.filled(secret, account));
        let kubectl = |arguments: &[&str]| {
            cluster.kubectl().args(["-n", &ns.name]).args(arguments).output().unwrap()
        };
        let backup = cluster.new_file(kubectl(&["get", order, "-o=yaml"]).stdout);
        assert!(
            kubectl(&["delete", "secrets,serviceaccounts", "--all", "--wait=false"])
                .status
                .success()
        );
        cluster.settle(&controller);
        // It fails for `default` alone, which has been recreated and has another UID.
        kubectl(&["apply", "--validate=false", "-f", backup.to_str().unwrap()]);
        for ((secret, account), before) in secrets.into_iter().zip(before) {
            assert_ne!(ns.working_token(secret, account), before);
            ns.wait_for_event(secret, "Restored", "earlier ServiceAccount");
        }
    }
}

#[test]
fn a_restored_secret_waits_for_its_account_with_or_without_its_annotation() {
    let cluster = Cluster::take();
    let _controller = cluster.controller(&[]);
    for restore in [backup_of, stripped] {
        let ns = cluster.namespace();
        ns.create(SECRETS, restore(&lost(&ns)));
        ns.wait_for_event("s", "AccountMissing", "will be filled");
        ns.account("a", &[]);
        ns.working_token("s", "a");
        // From then on it is an ordinary Secret, and goes with its account.
        ns.recreate_account("a");
        ns.wait_until_gone(SECRETS, "s");
    }
}

#[test]
fn a_restored_secret_that_waits_for_its_account_outlasts_restarts() {
    let cluster = Cluster::take();
    let controller = cluster.controller(&[]);
    let [seen, bare, unseen] = [(); 3].map(|()| cluster.namespace());
    let saved = [&seen, &bare, &unseen].map(lost);
    seen.create(SECRETS, backup_of(&saved[0]));
    bare.create(SECRETS, stripped(&saved[1]));
    cluster.settle(&controller);
    controller.stop();
    unseen.create(SECRETS, backup_of(&saved[2]));

    let controller = cluster.controller(&[]);
    cluster.settle(&controller);
    controller.stop();
    for ns in [&seen, &bare, &unseen] {
        assert!(ns.has(SECRETS, "s"));
        ns.account("a", &[]);
    }
    let _controller = cluster.controller(&[]);
    for ns in [&seen, &bare, &unseen] {
        ns.working_token("s", "a");
        assert!(!ns.get(SECRETS, "s")["metadata"]["annotations"].to_string().contains("restored"));
    }
}

#[test]
fn a_secret_pointed_at_another_account_is_not_told_of_an_earlier_one() {
    let cluster = Cluster::take();
    let (_controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("b", &[]);
    ns.filled("s", "default");
    ns.patch(SECRETS, "s", annotated(json!({ ACCOUNT_NAME: "b" })));
    ns.wait_for_event("s", "AccountReplaced", "is not that account's UID");
    assert!(ns.events("s").iter().all(|event| !text(&event["note"]).contains("earlier")));
}

#[test]
fn unwitnessed_a_restore_is_proven_only_by_the_secret_being_younger() {
    let cluster = Cluster::take();
    let controller = cluster.controller(&[]);
    let cases = [
        (backup_of as fn(&Value) -> Value, true),
        (stripped, true),
        (backup_of, false),
        (stripped, false),
    ];
    let namespaces = cases.map(|_| cluster.namespace());
    let saved = namespaces.each_ref().map(lost);
    controller.stop();
    for (((restore, younger), ns), saved) in cases.into_iter().zip(&namespaces).zip(&saved) {
        if younger {
            ns.await_next_second(&ns.create(ACCOUNTS, named("a")));
        }
        ns.create(SECRETS, restore(saved));
        if !younger {
            ns.account("a", &[]);
        }
    }
    let _controller = cluster.controller(&[]);
    let [annotated, bare, unproven, unproven_bare] = &namespaces;
    annotated.working_token("s", "a");
    bare.working_token("s", "a");
    unproven.wait_until_gone(SECRETS, "s");
    unproven_bare.wait_for_event("s", "AccountReplaced", "reissue");
    assert_eq!(unproven_bare.token("s"), data(&saved[3], "token"));
}

#[test]
fn a_token_that_is_not_provably_ours_is_never_replaced_unasked() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let saved = lost(&ns);
    let forgery = forged(&data(&saved, "token"));
    ns.account("a", &[]);
    ns.create(SECRETS, with_data(stripped(&saved), &[("token", &forgery)]));
    ns.create(SECRETS, merged(backup_of(&saved), named("renamed")));
    ns.wait_until_gone(SECRETS, "renamed");
    ns.wait_for_event("s", "BadSignature", "reissue");
    cluster.settle(&controller);
    assert_eq!(ns.token("s"), forgery);
}

#[test]
fn dead_and_copied_tokens_are_reported_and_left_as_they_are() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ["a", "b"].into_iter().for_each(|account| drop(ns.account(account, &[])));
    cluster.fill_with_untrusted_key(&ns, &[("dropped-key", "a")]);
    let controller = cluster.controller(&[]);
    let original = ns.filled("original", "a");
    ns.filled("repointed", "a");
    ns.create(SECRETS, merged(backup_of(&ns.get(SECRETS, "original")), named("copy")));
    ns.patch(SECRETS, "repointed", annotated(json!({ ACCOUNT_NAME: "b", ACCOUNT_UID: null })));
    ns.create(SECRETS, with_data(token_secret("junk", "a"), &[("token", "junk")]));
    let secrets = ["copy", "repointed", "junk", "dropped-key"];
    let before = secrets.map(|secret| ns.token(secret));

    ns.wait_for_event("copy", "ForeignToken", &ns.username("a"));
    ns.wait_for_event("repointed", "ForeignToken", &ns.username("a"));
    ns.wait_for_event("junk", "Malformed", "reissue");
    // Kubernetes 1.29 does not tell an unknown key from a bad signature.
    let dropped = if tools::kubernetes_minor() < 31 { "BadSignature" } else { "KeyUntrusted" };
    ns.wait_for_event("dropped-key", dropped, "reissue");
    cluster.settle(&controller);
    assert_eq!(secrets.map(|secret| ns.token(secret)), before);

    let count = |health: &str, key: &str| {
        controller.metric(&format!(r#"tokens{{health="{health}",key_id="{key}",origin="manual""#))
    };
    let key = key_id(&original);
    assert_eq!(
        [
            count("Valid", &key),
            count("ForeignToken", &key),
            count("Malformed", "unknown"),
            count(dropped, "unknown")
        ],
        [1., 2., 1., 1.]
    );
    assert!(
        cluster
            .api
            .list(SECRETS, &ns.name, "")
            .iter()
            .all(|secret| label(secret, LAST_USED).is_none())
    );
}

#[test]
fn a_lifetime_that_cannot_be_read_does_not_leave_a_restored_token_dead() {
    let cluster = Cluster::take();
    let _controller = cluster.controller(&[]);
    for restore in [backup_of, stripped] {
        let ns = cluster.namespace();
        ns.create(SECRETS, renewing(restore(&lost(&ns)), "soon"));
        ns.wait_for_event("s", "AccountMissing", "will be filled");
        ns.account("a", &[]);
        assert_eq!(life(&ns.working_token("s", "a")), None);
        ns.wait_for_event("s", "BadLifetime", "at least 10m");
    }
}
