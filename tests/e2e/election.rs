use crate::support::*;

fn lease(cluster: &Cluster) -> Value {
    cluster.api.wait_for(LEASES, "kube-system", ACCOUNT, |_| true)["spec"].take()
}

#[test]
fn a_warm_standby_writes_nothing_and_takes_a_released_lease_without_relisting() {
    let cluster = Cluster::take();
    // It could never be waited out, so only a release can explain a takeover.
    let flags = ["--leader-elect-lease-duration=1h"];
    let (leader, ns) = (cluster.controller(&flags), cluster.namespace());
    let standby = cluster.replica(cluster.port, &flags);
    standby.wait_for_log("standing by");
    ns.filled("first", "default");
    cluster.settle(&leader);
    assert_eq!(standby.metric("writes_total"), 0.);
    let (before, lists) = (lease(&cluster), standby.metric("lists_total"));

    leader.stop();
    ns.filled("second", "default");
    assert!(standby.is_leading());
    assert_eq!(standby.metric("lists_total"), lists);
    let after = lease(&cluster);
    assert_ne!(after["holderIdentity"], before["holderIdentity"]);
    assert_eq!([&after["leaseTransitions"], &after["leaseDurationSeconds"]], [1, 3600]);
}

#[test]
fn a_crashed_leader_is_succeeded_only_once_its_lease_has_run_out() {
    let cluster = Cluster::take();
    let (leader, ns) = (cluster.controller(&QUICK_LEASE), cluster.namespace());
    let _standby = cluster.replica(cluster.port, &QUICK_LEASE);
    drop(leader);
    let last = lease(&cluster);
    ns.filled("s", "default");
    let time = |time: &Value| text(time).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!((time(&lease(&cluster)["acquireTime"]) - time(&last["renewTime"])).num_seconds() >= 3);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_stays_up_and_resumes() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&QUICK_LEASE), cluster.namespace());
    cluster.settle(&controller);
    let cut_off = proxy.on(|call| call.resource == "leases", Fault::Reply(500, "broken".into()));
    controller.wait_for_log("lost the lease");
    let work = proxy.on(Call::is_work, Fault::None);
    ns.secret("s", "default");
    cut_off.wait_for_hits(cut_off.hits() + 3);
    assert_eq!((work.hits(), controller.is_leading(), controller.get("/livez").0), (0, false, 200));
    drop(cut_off);
    ns.working_token("s", "default");
}

#[test]
fn a_leader_paused_past_its_lease_starts_no_write_when_it_resumes() {
    let cluster = Cluster::take();
    let ((proxy, paused), ns) = (cluster.proxied(&QUICK_LEASE), cluster.namespace());
    let names = Vec::from_iter((0..20).map(|index| format!("s{index}")));
    names.iter().for_each(|secret| drop(ns.filled(secret, "default")));
    cluster.settle(&paused);

    // It is paused with reads answered and their writes next, and with more work in its watch.
    let reads = proxy.each("get", "secrets", Fault::HoldReply);
    names.iter().for_each(|secret| {
        drop(ns.patch(SECRETS, secret, with_data(json!({}), &[("ca.crt", "spoilt")])))
    });
    reads.wait_for_hits(4);
    paused.signal(Signal::STOP);
    drop(reads);
    ns.secret("new", "default");
    let successor = cluster.controller(&QUICK_LEASE);
    cluster.settle(&successor);

    let work = proxy.on(Call::is_work, Fault::None);
    paused.signal(Signal::CONT);
    paused.wait_for_log("standing by lease=");
    cluster.await_renewals(2);
    assert_eq!((work.hits(), paused.is_leading()), (0, false));
}

#[test]
fn three_replicas_never_have_two_leaders_even_if_the_lease_is_deleted() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    let mut replicas =
        Vec::from_iter((0..3).map(|_| Controller::launch(&cluster, cluster.port, &QUICK_LEASE)));
    replicas = replicas.into_iter().map(Controller::ready).collect();
    for round in 0..4 {
        let leader =
            wait::until_some("a leader", || replicas.iter().position(Controller::is_leading));
        if round % 2 == 0 {
            cluster.api.delete(LEASES, "kube-system", ACCOUNT);
        } else {
            replicas.swap_remove(leader).stop();
            replicas.push(cluster.replica(cluster.port, &QUICK_LEASE));
        }
        ns.filled(&format!("s{round}"), "default");
        cluster.await_renewals(3);
        assert!(replicas.iter().filter(|replica| replica.is_leading()).count() <= 1);
    }
}

#[test]
fn a_standby_waits_out_a_deleted_lease_whose_holder_may_not_know() {
    let cluster = Cluster::take();
    let leader = cluster.controller(&["--leader-elect-lease-duration=1h"]);
    let proxy = Proxy::start(&cluster);
    let standby = cluster.replica(proxy.port, &QUICK_LEASE);
    standby.wait_for_log("standing by");
    standby.wait_for_metric(r#"watch_up{cache="lease""#, |up| up == 1.);
    leader.signal(Signal::STOP);
    let claims = proxy.on(
        |call| call.resource == "leases" && ["create", "update"].contains(&call.verb),
        Fault::None,
    );
    cluster.api.delete(LEASES, "kube-system", ACCOUNT);

    // A relist shows that it has learnt of the deletion.
    proxy.each("watch", "leases", Fault::Gap).wait_for_hits(1);
    standby.wait_for_metric(r#"lists_total{cache="lease""#, |lists| lists >= 2.);
    assert_eq!((claims.hits(), standby.is_leading()), (0, false));
}
