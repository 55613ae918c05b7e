use crate::support::*;

#[test]
fn a_service_account_lives_its_whole_life_on_our_controllers_alone() {
    let cluster = Cluster::take();
    let (_controller, ns, api) =
        (cluster.controller(&QUICK_CLEANER), cluster.namespace(), &cluster.api);
    ns.wait_for(ACCOUNTS, "default", |_| true);
    ns.patch(ACCOUNTS, "default", json!({ "imagePullSecrets": [{ "name": "registry" }] }));
    let admitted = wait::until_some("a Pod with the account's pull secret", || {
        let admitted = create_pod(&ns, &format!("p{}", fastrand::u32(..)), json!({}));
        (admitted["spec"]["imagePullSecrets"] == json!([{ "name": "registry" }]))
            .then_some(admitted)
    });
    assert_eq!(admitted["spec"]["serviceAccountName"], "default");
    let sources = &admitted["spec"]["volumes"][0]["projected"]["sources"];
    assert_eq!(sources[0]["serviceAccountToken"]["path"], "token");
    ns.wait_for(CONFIG_MAPS, text(&sources[1]["configMap"]["name"]), |ca| {
        ca["data"]["ca.crt"] == cluster.authority.pem()
    });
    assert!(create_pod(&ns, "opted-out", json!({ "automountServiceAccountToken": false }))["spec"]["volumes"].is_null());

    let (nodes, user) = (Kind("v1", "nodes"), Some(ns.username("default")));
    ns.create(SECRETS, named("anchor"));
    api.create(nodes, "", &named(&ns.name));
    for (kind, resource, namespace, object) in [
        ("Pod", PODS, &*ns.name, name(&admitted)),
        ("Secret", SECRETS, &ns.name, "anchor"),
        ("Node", nodes, "", &ns.name),
    ] {
        let token = api.request_token(
            &ns.name,
            "default",
            &json!({ "boundObjectRef": { "apiVersion": "v1", "kind": kind, "name": object } }),
        );
        assert_eq!(api.identity(&token), user, "{kind}");
        api.delete(resource, namespace, object);
        ns.wait_until_refused(&token);
    }

    ns.patch(ACCOUNTS, "default", account("default", &["generated"]));
    for (secret, draws_warning) in [("manual", false), ("generated", true)] {
        assert_eq!(label(&ns.secret(secret, "default"), LAST_USED), None);
        let reply = api.with_token(&ns.token(secret));
        wait::until("the token to be accepted", || {
            let reply = reply.send("GET", "/api", &Value::Null).unwrap();
            reply.status() == 200 && reply.headers().contains_key("warning") == draws_warning
        });
        ns.wait_for(SECRETS, secret, |secret| label(secret, LAST_USED).is_some());
    }

    let token = ns.token("generated");
    ns.patch(SECRETS, "generated", labelled(json!({ LAST_USED: days_ago(400) })));
    track_since(api, &days_ago(1000));
    ns.wait_for(SECRETS, "generated", |secret| label(secret, INVALID_SINCE).is_some());
    ns.wait_until_refused(&token);
    ns.wait_for(SECRETS, "generated", |secret| label(secret, LAST_USED) != Some(&days_ago(400)));
    ns.patch(SECRETS, "generated", labelled(json!({ INVALID_SINCE: null })));
    assert_eq!(ns.working_token("generated", "default"), token);

    ns.delete(ACCOUNTS, "default");
    ["manual", "generated"].into_iter().for_each(|secret| ns.wait_until_gone(SECRETS, secret));
    ns.wait_until_refused(&token);
    assert!(listed_secrets(&ns.wait_for(ACCOUNTS, "default", |_| true)).is_empty());
}

#[test]
fn a_settled_cluster_sees_no_write_but_the_leases_even_across_a_restart() {
    let cluster = Cluster::take();
    let flags = [&QUICK_LEASE[..], &QUICK_CLEANER].concat();
    let (controller, ns) = (cluster.controller(&flags), cluster.namespace());
    ns.account("a", &["s"]);
    ns.filled("s", "a");
    cluster.settle(&controller);
    cluster.await_renewals(2);

    let audit = cluster.audit_from_now();
    controller.stop();
    let _controller = cluster.controller(&flags);
    cluster.await_renewals(10);
    let writes = Vec::from_iter(
        audit.ours().into_iter().filter(|request| request.is_write()).map(|write| write.action()),
    );
    assert!(
        writes.len() >= 10 && writes.iter().all(|write| write == "update leases"),
        "{writes:?}"
    );
}
