//! The controller's view is behind, or has a hole in it.

use crate::support::*;

#[test]
fn a_token_of_an_account_that_the_lagging_cache_has_not_seen_is_kept() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) =
        (cluster.proxied(&["--missing-service-account-grace-period=0"]), cluster.namespace());
    cluster.settle(&controller);
    let lag = proxy.each("watch", "serviceaccounts", Fault::Lag);
    ns.account("new", &[]);
    let token = ns.filled("s", "new");
    ns.patch(SECRETS, "s", with_data(json!({}), &[("ca.crt", "spoilt")]));
    ns.wait_for(SECRETS, "s", |secret| data(secret, "ca.crt") != "spoilt");
    drop(lag);
    cluster.settle(&controller);
    assert_eq!(ns.working_token("s", "new"), token);
}

#[test]
fn a_secret_filled_for_a_dead_account_by_a_lagging_cache_is_refilled_not_deleted() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    ns.account("a", &[]);
    ns.filled("old", "a");
    cluster.settle(&controller);
    let lag = proxy.each("watch", "serviceaccounts", Fault::Lag);
    ns.delete(ACCOUNTS, "a");
    ns.filled("new", "a");
    ns.account("a", &[]);
    drop(lag);
    ns.wait_until_gone(SECRETS, "old");
    ns.working_token("new", "a");
}

#[test]
fn an_old_list_replayed_deletes_nothing() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    ns.account("replaced", &[]);
    let list = |kind: Kind| {
        cluster.api.must("GET", &format!("{}?resourceVersion=0", kind.path("", "")), &Value::Null)
    };
    cluster.settle(&controller);
    let old_lists = [("serviceaccounts", list(ACCOUNTS)), ("secrets", list(SECRETS))];
    ns.recreate_account("replaced");
    ns.account("new", &["of-new"]);
    cluster.settle(&controller);
    let tokens = [ns.filled("of-replaced", "replaced"), ns.filled("of-new", "new")];
    cluster.settle(&controller);

    let audit = cluster.audit_from_now();
    for (resource, old_list) in old_lists {
        let replay = proxy.each("list", resource, Fault::Replay(old_list));
        let gap = proxy.each("watch", resource, Fault::Gap);
        gap.wait_for_hits(1);
        // The past stays its present until it has acted on it.
        let catching_up = proxy.each("watch", resource, Fault::Hold);
        drop(gap);
        replay.wait_for_hits(1);
        catching_up.wait_for_hits(1);
        controller.wait_until_idle();
        drop((replay, catching_up));
        cluster.settle(&controller);
    }
    assert!(audit.ours().iter().all(|request| request.namespace() != ns.name
        || !request.is_write()
        || request.code() == 409));
    assert_eq!(
        [ns.working_token("of-replaced", "replaced"), ns.working_token("of-new", "new")],
        tokens
    );
    assert_eq!(listed_secrets(&ns.get(ACCOUNTS, "new")), ["of-new"]);
}

#[test]
fn a_secret_recreated_or_edited_under_a_held_deletion_survives() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    ns.account("a", &[]);
    ["recreated", "edited"].into_iter().for_each(|secret| drop(ns.filled(secret, "a")));
    cluster.settle(&controller);
    let deletions = proxy.each("delete", "secrets", Fault::Hold);
    ns.delete(ACCOUNTS, "a");
    deletions.wait_for_hits(2);

    ns.account("a", &[]);
    ns.delete(SECRETS, "recreated");
    ns.secret("recreated", "a");
    ns.patch(
        SECRETS,
        "edited",
        merged(annotated(json!({ ACCOUNT_UID: null })), json!({ "data": { "token": null } })),
    );
    drop(deletions);
    cluster.settle(&controller);
    for secret in ["recreated", "edited"] {
        assert!(ns.has(SECRETS, secret), "{secret}");
        ns.working_token(secret, "a");
    }
}

#[test]
fn a_token_used_under_a_held_mark_or_deletion_survives_the_cleaner() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&QUICK_CLEANER), cluster.namespace());
    ns.abandoned("doomed");
    ns.account("a", &["idle"]);
    let tokens = [ns.filled("idle", "a"), ns.token("doomed")];
    let writes =
        proxy.on(|call| call.is_work() && ["idle", "doomed"].contains(&&*call.name), Fault::Hold);
    track_since(&cluster.api, &days_ago(1000));
    writes.wait_for_hits(2);
    tokens.iter().for_each(|token| drop(cluster.api.identity(token)));
    drop(writes);
    cluster.await_cleaner_pass(&controller);
    assert!(ns.has(SECRETS, "doomed"));
    assert_eq!(label(&ns.get(SECRETS, "idle"), INVALID_SINCE), None);
}

#[test]
fn the_cleaner_heeds_a_change_to_an_account_that_its_cache_has_not_seen() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&QUICK_CLEANER), cluster.namespace());
    ["unlisted", "control"].into_iter().for_each(|secret| ns.abandoned(secret));
    cluster.settle(&controller);
    let lag = proxy.each("watch", "serviceaccounts", Fault::Lag);
    ns.patch(ACCOUNTS, "unlisted", json!({ "secrets": null }));
    track_since(&cluster.api, &days_ago(1000));
    ns.wait_until_gone(SECRETS, "control");
    controller.wait_for_metric("cleaner_overdue_seconds", |overdue| overdue == 0.);
    drop(lag);
    assert!(ns.has(SECRETS, "unlisted"));
}

#[test]
fn what_was_deleted_or_recreated_inside_a_watch_gap_is_put_right() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    for account in ["gone", "replaced", "kept"] {
        ns.account(account, &[]);
        ns.filled(account, account);
    }
    cluster.settle(&controller);
    let kept = ns.token("kept");

    let gaps = ["namespaces", "serviceaccounts", "secrets", "configmaps"]
        .map(|resource| proxy.each("watch", resource, Fault::Gap));
    gaps.iter().for_each(|gap| gap.wait_for_hits(1));
    [(ACCOUNTS, "gone"), (ACCOUNTS, "default"), (CONFIG_MAPS, ROOT_CA)]
        .into_iter()
        .for_each(|(kind, name)| ns.delete(kind, name));
    ns.recreate_account("replaced");
    ns.secret("new", "replaced");
    let unseen = cluster.namespace();
    drop(gaps);

    ["gone", "replaced"].into_iter().for_each(|secret| ns.wait_until_gone(SECRETS, secret));
    ns.working_token("new", "replaced");
    for ns in [&ns, &unseen] {
        ns.wait_for(ACCOUNTS, "default", |_| true);
        ns.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    }
    assert_eq!(ns.working_token("kept", "kept"), kept);
}

#[test]
fn a_404_that_is_not_the_api_servers_proves_nothing() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) =
        (cluster.proxied(&["--missing-service-account-grace-period=0"]), cluster.namespace());
    cluster.settle(&controller);
    let _lag = proxy.each("watch", "serviceaccounts", Fault::Lag);
    ns.account("a", &[]);
    let no_such_route =
        json!({ "kind": "Status", "reason": "NotFound", "code": 404, "details": {} }).to_string();
    for (secret, body) in [("html", "<h1>Not Found</h1>".into()), ("status", no_such_route)] {
        let impostor = proxy.each("get", "serviceaccounts", Fault::Reply(404, body));
        ns.secret(secret, "a");
        impostor.wait_for_hits(3);
        drop(impostor);
        ns.working_token(secret, "a");
    }
}
