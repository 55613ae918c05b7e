//! The API server refuses, fails or cannot be reached, and then can again.

use crate::support::*;

/// Creates work for each controller, and returns a check that it was all done.
fn work<'a>(cluster: &'a Cluster, old: &'a Namespace<'a>) -> impl FnOnce() + use<'a> {
    let new = cluster.namespace();
    new.secret("s", "default");
    old.delete(SECRETS, "listed");
    move || {
        new.working_token("s", "default");
        new.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
        old.wait_for(ACCOUNTS, "a", |account| listed_secrets(account).is_empty());
    }
}

fn prepared<'a>(cluster: &'a Cluster, controller: &Controller) -> Namespace<'a> {
    let ns = cluster.namespace();
    ns.account("a", &["listed"]);
    ns.filled("listed", "a");
    cluster.settle(controller);
    ns
}

#[test]
fn writes_denied_for_longer_than_the_stock_controller_tries_are_all_made_in_the_end() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&[]);
    let ns = prepared(&cluster, &controller);
    // A policy's passing denial has the same status as a fill that can never succeed.
    let denial = json!({ "kind": "Status", "reason": "Invalid", "message": format!("denied: {}", ns.token("listed")) });
    let fills = proxy.each("update", "secrets", Fault::Reply(422, denial.to_string()));
    let others = proxy.on(Call::is_work, Fault::Reply(403, "forbidden".into()));
    ns.secret("denied", "a");
    let check = work(&cluster, &ns);
    fills.wait_for_hits(10);
    assert!(controller.metric("failing_keys") >= 4.);
    controller.wait_for_log("denied: [redacted]");
    drop((fills, others));
    check();
    ns.working_token("denied", "a");
}

#[test]
fn bursts_of_429_and_5xx_on_every_request_lose_nothing() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&QUICK_LEASE);
    for code in [429, 500, 503] {
        let ns = prepared(&cluster, &controller);
        let burst = proxy
            .on(|_| true, Fault::Reply(code, "Too many requests, please try again later.".into()));
        let check = work(&cluster, &ns);
        burst.wait_for_hits(10);
        drop(burst);
        check();
    }
}

#[test]
fn a_gateway_that_speaks_only_json_works_and_one_that_sends_no_list_is_named_as_the_cause() {
    let cluster = Cluster::take();
    let (proxy, empty) = (Proxy::start(&cluster), json!({ "kind": "List", "items": [] }));
    let _json_only = proxy.on(|_| true, Fault::JsonOnly);
    let no_streaming = proxy.on(|call| call.streams_list, Fault::Reply(400, "no".into()));
    let rewriting = proxy.each("list", "serviceaccounts", Fault::Reply(200, empty.to_string()));
    let controller = Controller::launch(&cluster, proxy.port, &[]);
    wait::until("readiness to name the cause", || {
        controller.get("/readyz").1.contains("the reply to a list is not a list")
    });
    drop((no_streaming, rewriting));
    let _controller = controller.ready();
    cluster.namespace().filled("s", "default");
}

#[test]
fn a_server_that_ends_each_watch_at_once_is_not_flooded() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&QUICK_LEASE);
    let ns = prepared(&cluster, &controller);
    let empty = proxy.each("watch", "secrets", Fault::Reply(200, String::new()));
    let eviction = proxy.each("watch", "secrets", Fault::Evict);
    ns.secret("evicting", "a");
    eviction.wait_for_hits(1);
    drop(eviction);
    controller.wait_for_log("ends each watch at once");
    let (started, before) = (std::time::Instant::now(), empty.hits());
    cluster.await_renewals(10);
    assert!((empty.hits() - before) as u64 <= 30 + 6 * started.elapsed().as_secs());
    drop(empty);
    work(&cluster, &ns)();
}

#[test]
fn a_server_that_fails_only_some_requests_is_left_for_another() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&[]);
    let (ns, open) = (prepared(&cluster, &controller), proxy.connections());
    let is_sick = move |call: &Call| call.is_work() && call.connection < open;
    let _sick = proxy.on(is_sick, Fault::Reply(500, "the KMS plugin is down".into()));
    work(&cluster, &ns)();
}

#[test]
fn black_holed_connections_are_replaced() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&[]);
    let ns = prepared(&cluster, &controller);
    proxy.black_hole_connections();
    work(&cluster, &ns)();
    cluster.await_renewals(1);
}

#[test]
fn a_watch_that_a_busy_server_keeps_ending_is_resumed_without_a_list() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&[]);
    let ns = prepared(&cluster, &controller);
    let (lists, evictions) =
        (r#"lists_total{cache="token-secrets""#, proxy.each("watch", "secrets", Fault::Evict));
    let before = controller.metric(lists);
    (0..5).for_each(|index| drop(ns.filled(&format!("s{index}"), "a")));
    cluster.settle(&controller);
    assert_eq!(controller.metric(lists), before);
    assert!(evictions.hits() >= 5);
}

#[test]
fn it_stays_up_and_alive_through_restarts_of_the_api_server_and_etcd() {
    let cluster = Cluster::new(Options::default());
    let controller = cluster.controller(&QUICK_LEASE);
    for with_etcd in [false, true] {
        let ns = prepared(&cluster, &controller);
        cluster.stop_api_server();
        if with_etcd {
            cluster.stop_etcd();
        }
        wait::until("the lease to lapse", || !controller.is_leading());
        assert_eq!((controller.get("/livez").0, controller.metric("watch_up")), (200, 0.));
        if with_etcd {
            cluster.start_etcd();
        }
        cluster.start_api_server();
        work(&cluster, &ns)();
    }
    let ns = prepared(&cluster, &controller);
    cluster.stop_etcd();
    wait::until("the lease to lapse", || !controller.is_leading());
    cluster.start_etcd();
    wait::until("the API server to find etcd", || {
        cluster.api.request("GET", "/readyz", &Value::Null).0 == 200
    });
    work(&cluster, &ns)();
}

#[test]
fn a_rotated_token_file_is_used_once_the_old_token_is_revoked() {
    let cluster = Cluster::take();
    let revocable = |anchor: &str| {
        cluster.api.create(SECRETS, "kube-system", &named(anchor));
        let binding =
            json!({ "boundObjectRef": { "apiVersion": "v1", "kind": "Secret", "name": anchor } });
        cluster.api.request_token("kube-system", ACCOUNT, &binding)
    };
    let first = revocable("first-anchor");
    let file = cluster.new_file(format!("{first}\r\n"));
    let controller = cluster.controller(&[&flag(
        "kubeconfig",
        cluster.kubeconfig(cluster.port, json!({ "tokenFile": file })),
    )]);
    let (ns, audit) = (cluster.namespace(), cluster.audit_from_now());

    replace_file(&file, revocable("second-anchor") + "\n");
    controller.wait_for_metric(r#"reloads_total{file="kubeconfig",result="success""#, |reloads| {
        reloads == 1.
    });
    cluster.api.delete(SECRETS, "kube-system", "first-anchor");
    ns.filled("s", "default");
    let fill = wait::until_some("the fill's record", || {
        audit.ours().into_iter().find(|request| request.action() == "update secrets")
    });
    let credential =
        text(&fill.0["user"]["extra"]["authentication.kubernetes.io/credential-id"][0]).to_owned();
    assert!(
        credential.starts_with("JTI=") && !credential.ends_with(text(&segment(&first, 1)["jti"]))
    );
    cluster.api.delete(SECRETS, "kube-system", "second-anchor");
}

#[test]
fn a_rotated_client_certificate_is_used_and_half_of_one_is_not() {
    let cluster = Cluster::take();
    let (nobody, ours) = (
        cluster.authority.issue("nobody"),
        cluster.authority.issue(&format!("system:serviceaccount:kube-system:{ACCOUNT}")),
    );
    let (certificate, key) = (cluster.new_file(nobody.certificate), cluster.new_file(nobody.key));
    let kubeconfig = cluster
        .kubeconfig(cluster.port, json!({ "client-certificate": certificate, "client-key": key }));
    let controller = Controller::launch(&cluster, cluster.port, &[&flag("kubeconfig", kubeconfig)]);
    wait::until("readiness to name the cause", || {
        let (code, pending) = controller.get("/readyz");
        code == 500 && pending.contains("[-]token-secrets failed: GET /api/v1/secrets: HTTP 403")
    });

    replace_file(&certificate, ours.certificate);
    controller.wait_for_metric(r#"reload_failing{file="kubeconfig""#, |failing| failing == 1.);
    replace_file(&key, ours.key);
    let _controller = controller.ready();
    cluster.namespace().filled("s", "default");
}
