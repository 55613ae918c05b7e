use crate::support::*;

#[test]
fn a_deleted_token_secret_leaves_its_accounts_list_and_nothing_else_does() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let pulls = json!({ "imagePullSecrets": [{ "name": "token" }] });
    ns.create(
        ACCOUNTS,
        merged(account("a", &["token", "opaque", "never", "token"]), pulls.clone()),
    );
    ns.account("other", &["token"]);
    ns.create(SECRETS, named("opaque"));
    ns.filled("token", "a");
    ns.filled("unlisted", "a");
    ns.secret("orphan", "nobody");
    cluster.settle(&controller);

    let audit = cluster.audit_from_now();
    ["opaque", "unlisted", "orphan", "token"]
        .into_iter()
        .for_each(|secret| ns.delete(SECRETS, secret));
    let after =
        ns.wait_for(ACCOUNTS, "a", |account| listed_secrets(account) == ["opaque", "never"]);
    cluster.settle(&controller);
    assert_eq!(after["imagePullSecrets"], pulls["imagePullSecrets"]);
    assert_eq!(listed_secrets(&ns.get(ACCOUNTS, "other")), ["token"]);
    assert_eq!(
        audit.our_writes(&ns.name).iter().filter(|write| *write != "create events").count(),
        1
    );
}

#[test]
fn an_edit_that_races_the_removal_is_kept() {
    let cluster = Cluster::take();
    let ((proxy, _controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    ns.account("a", &["s"]);
    ns.filled("s", "a");
    let removal = proxy.each("update", "serviceaccounts", Fault::Hold);
    ns.delete(SECRETS, "s");
    removal.wait_for_hits(1);
    ns.patch(ACCOUNTS, "a", account("a", &["s", "added"]));
    drop(removal);
    ns.wait_for(ACCOUNTS, "a", |account| listed_secrets(account) == ["added"]);
}

#[test]
fn a_deletion_missed_by_the_watch_is_found_by_the_relist() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    ns.account("a", &["deleted", "recreated", "retyped", "unseen"]);
    ["deleted", "recreated", "retyped"].into_iter().for_each(|secret| drop(ns.filled(secret, "a")));
    cluster.settle(&controller);

    let gap = proxy.each("watch", "secrets", Fault::Gap);
    gap.wait_for_hits(1);
    ns.secret("unseen", "a");
    ["recreated", "retyped", "unseen", "deleted"]
        .into_iter()
        .for_each(|secret| ns.delete(SECRETS, secret));
    ns.secret("recreated", "a");
    ns.create(SECRETS, named("retyped"));
    drop(gap);
    ns.working_token("recreated", "a");
    cluster.settle(&controller);
    assert_eq!(listed_secrets(&ns.get(ACCOUNTS, "a")), ["recreated", "retyped", "unseen"]);
}

#[test]
fn a_standby_finishes_a_removal_that_a_dead_leader_never_saw() {
    let cluster = Cluster::take();
    let (leader, ns) = (cluster.controller(&QUICK_LEASE), cluster.namespace());
    ns.account("a", &["s"]);
    ns.filled("s", "a");
    let _standby = cluster.replica(cluster.port, &QUICK_LEASE);
    drop(leader);
    ns.delete(SECRETS, "s");
    ns.wait_for(ACCOUNTS, "a", |account| listed_secrets(account).is_empty());
}
