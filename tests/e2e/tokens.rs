use crate::support::*;

#[test]
fn an_empty_secret_is_filled_in_one_request_and_keeps_all_else() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let account_uid = ns.account("a", &[]);
    cluster.settle(&controller);

    let audit = cluster.audit_from_now();
    let owner = json!([{ "apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1" }]);
    let theirs = json!({ "metadata": { "labels": { "l": "1" }, "annotations": { "n": "2" }, "ownerReferences": owner } });
    let created = ns
        .create(SECRETS, held(with_data(merged(token_secret("s", "a"), theirs), &[("own", "3")])));
    let token = ns.token("s");
    cluster.settle(&controller);
    let requests = audit.ours().into_iter().filter(|request| request.namespace() == ns.name);
    assert_eq!(Vec::from_iter(requests.map(|request| request.action())), ["update secrets"]);

    let filled = ns.get(SECRETS, "s");
    let written =
        [("token", &*token), ("ca.crt", &cluster.authority.pem()), ("namespace", &ns.name)];
    assert_eq!(
        backup_of(&filled),
        backup_of(&bound_to(with_data(created.clone(), &written), &account_uid))
    );
    assert_eq!(items(&filled["metadata"]["managedFields"]).len(), 2);
    assert_eq!(segment(&token, 1)["jti"], uid(&created));
    assert_eq!(ns.working_token("s", "a"), token);
    assert!(listed_secrets(&ns.get(ACCOUNTS, "a")).is_empty());
}

#[test]
fn only_what_is_missing_or_wrong_is_written_whether_a_secret_is_added_or_updated() {
    let cluster = Cluster::take();
    let (controller, ns, ca) =
        (cluster.controller(&[]), cluster.namespace(), cluster.authority.pem());
    let account_uid = ns.account("a", &[]);
    let complete = [("token", "mine"), ("ca.crt", &*ca), ("namespace", "custom")];
    let cases = [("token", ""), ("ca.crt", ""), ("ca.crt", "other"), ("namespace", "")];
    for (index, (key, value)) in cases.into_iter().enumerate() {
        let (added, updated) = (format!("added-{index}"), format!("updated-{index}"));
        ns.create(
            SECRETS,
            with_data(with_data(token_secret(&added, "a"), &complete), &[(key, value)]),
        );
        ns.create(SECRETS, with_data(token_secret(&updated, "a"), &complete));
        ns.patch(SECRETS, &updated, with_data(json!({}), &[(key, value)]));
        for name in [added, updated] {
            let secret = ns.wait_for(SECRETS, &name, |secret| data(secret, key) != value);
            let token = if key == "token" { ns.working_token(&name, "a") } else { "mine".into() };
            let namespace = if key == "namespace" { &*ns.name } else { "custom" };
            assert_eq!(
                ["token", "ca.crt", "namespace"].map(|key| data(&secret, key)),
                [&*token, &ca, namespace]
            );
            assert_eq!(secret["metadata"]["annotations"][ACCOUNT_UID], account_uid);
        }
    }
    ns.create(SECRETS, with_data(token_secret("complete", "a"), &complete));
    let untouched = ns.patch(SECRETS, "complete", labelled(json!({ "edited": "yes" })));
    cluster.settle(&controller);
    assert_eq!(ns.get(SECRETS, "complete"), untouched);
}

#[test]
fn an_account_causes_no_write_but_the_deletion_of_its_own_tokens() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.create(SECRETS, merged(named("opaque"), annotated(json!({ ACCOUNT_NAME: "with-opaque" }))));
    ns.account("with-token", &["token"]);
    let token = ns.filled("token", "with-token");
    ns.filled("unlisted", "with-token");
    ns.filled("neighbour", "default");
    cluster.settle(&controller);

    let audit = cluster.audit_from_now();
    for (account, secrets) in
        [("with-none", &[][..]), ("with-missing", &["missing"]), ("with-opaque", &["opaque"])]
    {
        ns.account(account, secrets);
        ns.patch(ACCOUNTS, account, labelled(json!({ "edited": "yes" })));
        ns.delete(ACCOUNTS, account);
    }
    ns.patch(ACCOUNTS, "with-token", labelled(json!({ "edited": "yes" })));
    cluster.settle(&controller);
    assert!(audit.our_writes(&ns.name).is_empty());

    ns.delete(ACCOUNTS, "with-token");
    ["token", "unlisted"].into_iter().for_each(|secret| ns.wait_until_gone(SECRETS, secret));
    cluster.settle(&controller);
    assert_eq!(audit.our_writes(&ns.name), ["delete secrets"; 2]);
    ns.wait_until_refused(&token);
    assert_eq!(controller.metric(r#"tokens_deleted_total{reason="AccountDeleted""#), 2.);
    controller.wait_for_log(&format!(
        "deleted a token Secret namespace={} name=token reason=AccountDeleted",
        ns.name
    ));
}

#[test]
fn a_token_whose_account_is_missing_or_was_replaced_is_deleted_with_an_event() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    for account in ["gone", "replaced", "renamed"] {
        ns.account(account, &[]);
        ns.filled(account, account);
    }
    ns.patch(SECRETS, "renamed", annotated(json!({ ACCOUNT_NAME: "nobody" })));
    ns.create(SECRETS, with_data(token_secret("added", "nobody"), &[("token", "x")]));
    for secret in ["renamed", "added"] {
        ns.wait_until_gone(SECRETS, secret);
        ns.wait_for_event(secret, "AccountMissing", "Deleted this Secret");
    }

    controller.stop();
    ns.delete(ACCOUNTS, "gone");
    ns.recreate_account("replaced");
    let _controller = cluster.controller(&[]);
    for (secret, reason) in [("gone", "AccountMissing"), ("replaced", "AccountReplaced")] {
        ns.wait_until_gone(SECRETS, secret);
        ns.wait_for_event(secret, reason, "Deleted this Secret");
    }
}

#[test]
fn a_secret_applied_before_its_account_waits_and_is_filled() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.secret("s", "late");
    ns.wait_for_event("s", "AccountMissing", "\"late\" does not exist");
    assert_eq!(controller.metric(r#"tokens_waiting{reason="AccountMissing""#), 1.);
    ns.account("late", &[]);
    ns.working_token("s", "late");
    controller.wait_for_metric("tokens_waiting", |waiting| waiting == 0.);
}

#[test]
fn it_is_deleted_once_the_grace_period_has_passed_and_at_once_without_one() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    for (secret, period, events) in [("patient", "3s", 2), ("impatient", "0", 1)] {
        let controller =
            cluster.controller(&[&format!("--missing-service-account-grace-period={period}")]);
        let created = std::time::Instant::now();
        ns.secret(secret, "never");
        ns.wait_until_gone(SECRETS, secret);
        assert!(period == "0" || created.elapsed().as_secs() >= 3, "it was deleted early");
        ns.wait_for_event(secret, "AccountMissing", "Deleted this Secret");
        assert_eq!(ns.events(secret).len(), events);
        controller.stop();
    }
}

#[test]
fn a_recreated_secret_gets_a_new_token_and_a_replaced_one_keeps_its_own() {
    let cluster = Cluster::take();
    let (_controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let leaked = ns.filled("s", "default");
    let manifest = cluster.new_file(token_secret("s", "default").to_string());
    tools::stdout(
        cluster.kubectl().args(["replace", "--validate=false", "-n", &ns.name, "-f"]).arg(manifest),
    );
    assert_eq!(ns.working_token("s", "default"), leaked);

    ns.delete(SECRETS, "s");
    ns.secret("s", "default");
    assert_ne!(ns.working_token("s", "default"), leaked);
    ns.wait_until_refused(&leaked);
}

#[test]
fn a_fill_that_cannot_succeed_is_explained_once_and_never_tried() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let audit = cluster.audit_from_now();
    ns.wait_for(ACCOUNTS, "default", |_| true);
    ns.create(SECRETS, merged(token_secret("frozen", "default"), json!({ "immutable": true })));
    ns.create(
        SECRETS,
        with_data(token_secret("full", "default"), &[("big", &"x".repeat(1024 * 1024 - 100))]),
    );
    ns.wait_for_event("frozen", "Immutable", "without `immutable`");
    ns.wait_for_event("full", "TooLarge", "1 MiB");
    ns.patch(SECRETS, "frozen", labelled(json!({ "edited": "yes" })));

    controller.stop();
    let controller = cluster.controller(&[]);
    controller.wait_for_metric(r#"events_total{result="recorded""#, |events| events == 2.);
    assert_eq!([ns.events("frozen").len(), ns.events("full").len()], [1, 1]);
    assert!(!audit.our_writes(&ns.name).iter().any(|write| write.ends_with("secrets")));

    ns.patch(SECRETS, "full", json!({ "data": { "big": null } }));
    ns.working_token("full", "default");
}

#[test]
fn a_terminating_account_keeps_its_tokens_and_gets_no_new_one() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.create(ACCOUNTS, held(named("a")));
    ns.filled("old", "a");
    ns.delete(ACCOUNTS, "a");
    cluster.settle(&controller);
    ns.secret("new", "a");
    ns.wait_for_event("new", "AccountTerminating", "\"a\"");
    assert!(ns.has(SECRETS, "old") && data(&ns.get(SECRETS, "new"), "token").is_empty());

    ns.patch(ACCOUNTS, "a", released());
    ns.wait_until_gone(SECRETS, "old");
    ns.wait_for_event("new", "AccountMissing", "will be filled");
    ns.account("a", &[]);
    ns.working_token("new", "a");
}

#[test]
fn a_client_rate_limit_slows_work_but_not_the_lease() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    (0..60).for_each(|index| drop(ns.secret(&format!("s{index}"), "a")));
    let started = std::time::Instant::now();
    let controller = cluster.controller(&[
        "--kube-api-qps=20",
        "--kube-api-burst=10",
        "--concurrent-serviceaccount-token-syncs=64",
    ]);
    controller.wait_for_metric("tokens_issued_total", |issued| issued == 60.);
    assert!(started.elapsed().as_secs_f64() >= (60. - 10.) / 20., "the limit was exceeded");
    assert!(!controller.output().contains("lost the lease"));
}

#[test]
fn fewer_secrets_are_worked_on_at_once_under_a_rate_limit() {
    let cluster = Cluster::take();
    for (flag, workers) in [("--kube-api-qps=-1", 48), ("--kube-api-qps=1000", 32)] {
        assert_fills_at_once(&cluster, flag, workers);
    }
}

#[test]
fn no_more_requests_are_sent_at_once_than_a_connection_has_streams() {
    assert_fills_at_once(&Cluster::take(), "--concurrent-serviceaccount-token-syncs=200", 90);
}

fn assert_fills_at_once(cluster: &Cluster, flag: &str, count: usize) {
    let (proxy, controller) = cluster.proxied(&[flag]);
    let namespaces = Vec::from_iter((0..30).map(|_| cluster.namespace()));
    cluster.settle(&controller);
    let adds = r#"workqueue_adds_total{name="serviceaccount_tokens_secret""#;
    let (before, fills) = (controller.metric(adds), proxy.each("update", "secrets", Fault::Hold));
    (0..120).for_each(|index| drop(namespaces[index % 30].secret(&format!("s{index}"), "default")));
    controller.wait_for_metric(adds, |added| added >= before + 120.);
    fills.wait_for_hits(count);
    assert_eq!(fills.hits(), count);
    drop(fills);
    controller.wait_for_metric("tokens_issued_total", |issued| issued >= 120.);
    controller.stop();
}
