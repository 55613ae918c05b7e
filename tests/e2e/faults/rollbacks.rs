//! etcd is restored from a snapshot, so the cluster goes back in time.

use std::time::Duration;

use sa_testkit::relay::Relay;

use crate::support::*;

#[test]
fn a_deletion_that_a_restore_took_back_deletes_no_secret() {
    const SECRET_COUNT: usize = 300;
    let cluster = Cluster::new(Options::default());
    let ((proxy, controller), ns) = (cluster.proxied(&QUICK_LEASE), cluster.namespace());
    ns.account("a", &[]);
    (0..SECRET_COUNT).for_each(|index| drop(ns.secret(&format!("s{index}"), "a")));
    controller.wait_for_metric("tokens_issued_total", |issued| issued == SECRET_COUNT as f64);
    cluster.snapshot();
    cluster.settle(&controller);

    let unsent = proxy.each("delete", "secrets", Fault::Reply(503, "stopping".into()));
    ns.delete(ACCOUNTS, "a");
    unsent.wait_for_hits(SECRET_COUNT);
    // The accounts are the last thing that it learns of the restored cluster.
    let accounts = proxy.each("list", "serviceaccounts", Fault::Hold);
    let watch = proxy.each("watch", "serviceaccounts", Fault::Hold);
    cluster.stop_api_server();
    wait::until("the lease to lapse", || !controller.is_leading());
    drop(unsent);
    cluster.restore();
    cluster.await_renewals(3);
    controller.wait_until_idle();
    drop((accounts, watch));
    cluster.settle(&controller);
    assert_eq!(cluster.api.list(SECRETS, &ns.name, "").len(), SECRET_COUNT);
}

#[test]
fn work_resumes_after_a_restore_behind_a_balancer_that_holds_connections() {
    let cluster = Cluster::new(Options::default());
    let balancer = Relay::start(cluster.port, Duration::ZERO);
    cluster.snapshot();
    let controller = cluster.replica(balancer.port, &[]).leading();
    // Far enough that the restored cluster does not reach these versions by itself.
    let ns = cluster.namespace();
    (0..1000).for_each(|index| drop(ns.create(CONFIG_MAPS, named(&format!("c{index}")))));
    cluster.settle(&controller);

    cluster.stop_api_server();
    wait::until("the lease to lapse", || !controller.is_leading());
    // Not `restore` alone: a watch that a starting server refuses would hide the fault.
    controller.signal(Signal::STOP);
    cluster.restore();
    for kind in [NAMESPACES, ACCOUNTS, SECRETS, CONFIG_MAPS] {
        cluster.api.cached_version(kind);
    }
    controller.signal(Signal::CONT);
    cluster.settle(&controller);
}

#[test]
fn a_restore_is_noticed_even_if_no_request_fails() {
    let cluster = Cluster::new(Options::default());
    cluster.snapshot();
    let (proxy, controller) = cluster.proxied(&["--leader-elect=false"]);
    let ns = cluster.namespace();
    (0..1000).for_each(|index| drop(ns.create(CONFIG_MAPS, named(&format!("c{index}")))));
    cluster.settle(&controller);
    proxy.each("list", "namespaces", Fault::None).wait_for_hits(2);

    // As a gateway may, this keeps the watches open and silent.
    let silent = proxy.on(|call| call.verb == "watch", Fault::Lag);
    let lists = controller.metric("lists_total");
    controller.signal(Signal::STOP);
    cluster.restore();
    controller.signal(Signal::CONT);
    controller.wait_for_metric("lists_total", |now| now > lists);
    drop(silent);
    cluster.settle(&controller);
}

#[test]
fn after_an_outage_however_brief_no_token_is_issued_on_the_word_of_a_silent_watch() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) =
        (cluster.proxied(&["--leader-elect=false"]), cluster.namespace());
    ns.account("undone", &[]);
    ns.filled("first", "undone");
    ns.delete(SECRETS, "first");
    cluster.settle(&controller);

    // To the controller this is a restore that ends before the heartbeat loses patience.
    let _silent = proxy.each("watch", "serviceaccounts", Fault::Lag);
    ns.delete(ACCOUNTS, "undone");
    proxy.each("list", "namespaces", Fault::Reply(503, "stopped".into())).wait_for_hits(3);

    ns.secret("waiting", "undone");
    ns.wait_for_event("waiting", "AccountMissing", "will be filled");
    assert_eq!(data(&ns.get(SECRETS, "waiting"), "token"), "");
}

#[test]
fn a_restore_is_noticed_behind_a_gateway_that_answers_429_until_etcd_has_caught_up() {
    let cluster = Cluster::new(Options::default());
    cluster.snapshot();
    let (proxy, controller) = cluster.proxied(&["--leader-elect=false"]);
    let advance = |count| {
        let ns = cluster.namespace();
        (0..count).for_each(|index| drop(ns.create(CONFIG_MAPS, named(&format!("c{index}")))));
    };
    advance(100);
    cluster.settle(&controller);

    let busy = || Fault::Reply(429, "busy".into());
    let (watch, rest) = (proxy.each("watch", "namespaces", busy()), proxy.on(|_| true, busy()));
    watch.wait_for_hits(6);
    cluster.restore();
    let unseen = cluster.namespace();
    advance(300);
    drop((watch, rest));
    unseen.wait_for(ACCOUNTS, "default", |_| true);
}
