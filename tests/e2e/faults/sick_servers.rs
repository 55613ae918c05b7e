//! One of two API servers loses etcd, and keeps its watches open and silent.

use crate::support::*;

const WORK_WATCH: &str = r#"watch_up{cache="token-secrets""#;

#[test]
fn a_leader_whose_server_has_lost_etcd_reconnects() {
    let cluster = Cluster::new(Options::default());
    let (proxy, sick) = (Proxy::start(&cluster), cluster.second_server());
    let first_good = std::sync::Arc::new(parking_lot::Mutex::new(usize::MAX));
    let threshold = first_good.clone();
    let is_early_work =
        move |call: &Call| call.resource != "leases" && call.connection < *threshold.lock();
    let _balancing = proxy.on(is_early_work, Fault::Divert(sick.port));
    let controller = cluster.replica(proxy.port, &[]).leading();
    cluster.settle(&controller);

    *first_good.lock() = proxy.connections();
    let _stalled = sick.etcd_link.stall();
    cluster.settle(&controller);
    assert_eq!(controller.metric(WORK_WATCH), 1.);
}

#[test]
fn a_leader_that_reaches_no_healthy_server_says_so_and_hands_over() {
    let cluster = Cluster::new(Options::default());
    let (proxy, sick) = (Proxy::start(&cluster), cluster.second_server());
    let _pinned = proxy.on(|call| call.resource != "leases", Fault::Divert(sick.port));
    // It could never be waited out, so only standing down can explain a takeover.
    let flags = ["--leader-elect-lease-duration=1h"];
    let blind = cluster.replica(proxy.port, &flags).leading();
    let standby = cluster.replica(cluster.port, &flags);
    cluster.settle(&blind);

    let stalled = sick.etcd_link.stall();
    cluster.settle(&standby);
    assert_eq!((blind.is_leading(), blind.metric(WORK_WATCH)), (false, 0.));
    assert_eq!(blind.get("/livez").0, 200);

    drop(stalled);
    standby.stop();
    cluster.settle(&blind);
}

#[test]
fn a_leader_whose_lease_is_on_the_sick_server_reconnects() {
    let cluster = Cluster::new(Options::default());
    let (proxy, sick) = (Proxy::start(&cluster), cluster.second_server());
    let controller = cluster.replica(proxy.port, &QUICK_LEASE).leading();
    cluster.settle(&controller);

    let (_stalled, open) = (sick.etcd_link.stall(), proxy.connections());
    let is_old_lease = move |call: &Call| call.resource == "leases" && call.connection < open;
    let diverted = proxy.on(is_old_lease, Fault::Divert(sick.port));
    diverted.wait_for_hits(1);
    cluster.await_renewals(3);
    cluster.settle(&controller);
}
