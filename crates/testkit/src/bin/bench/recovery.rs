//! How soon work resumes. These trials mostly wait, so they run side by side, on a cluster each.

use std::{
    thread,
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use sa_testkit::{
    ControlPlane, Controller,
    api::{CONFIG_MAPS, LEASES, SECRETS},
    control_plane::{ACCOUNT, Options, flag},
    objects::*,
    pki::{Authority, SigningKey},
    process::Signal,
    proxy::{Call, Fault, Proxy},
    relay::Relay,
    wait,
};

use crate::{
    fixtures::cluster,
    report::{Goal, Report},
    trial::*,
};

/// Starts the clusters first, so that no trial shares the machine with another's start.
fn side_by_side<T: Send>(trials: Vec<T>, trial: impl Fn(T, &ControlPlane) + Sync) {
    let options = || Options { other_keys: vec![SigningKey::p256()], ..Options::default() };
    let planes = Vec::from_iter(trials.iter().map(|_| cluster(options())));
    thread::scope(|scope| {
        for ((what, plane), order) in trials.into_iter().zip(&planes).zip(0..) {
            let trial = &trial;
            scope.spawn(move || {
                thread::sleep(order * Duration::from_millis(700));
                trial(what, plane);
            });
        }
    });
}

/// Creates a Secret, and returns once it is filled.
fn fill(plane: &ControlPlane) -> String {
    let (mut events, secret) = (
        plane.api.watch(SECRETS, "default", "timeoutSeconds=120"),
        format!("s{}", fastrand::u64(..)),
    );
    plane.api.create(SECRETS, "default", &token_secret(&secret, "default"));
    let filled =
        events.find(|event| event["type"] == "MODIFIED" && name(&event["object"]) == secret);
    data(&filled.expect("the Secret is filled")["object"], "token")
}

fn prepared(plane: &ControlPlane) {
    plane.api.wait_for(sa_testkit::api::ACCOUNTS, "default", "default", |_| true);
    fill(plane);
}

pub fn failover(report: &Report) {
    let trials = report.turns(BOTH).flat_map(|who| [(who, Signal::TERM), (who, Signal::KILL)]);
    side_by_side(trials.collect(), |(who, signal), plane| {
        let mut leader = who.start(plane, &["--leader-elect"]);
        prepared(plane);
        let _standby = who.start(plane, &["--leader-elect"]);
        thread::sleep(Duration::from_millis(fastrand::u64(10_000..12_000)));

        let signalled = Instant::now();
        leader.signal(signal);
        leader.wait();
        let lease = plane.api.get(
            LEASES,
            "kube-system",
            if who == Contender::Ours { ACCOUNT } else { "kube-controller-manager" },
        );
        let token = fill(plane);
        let (took, filled) = (signalled.elapsed().as_secs_f64(), Utc::now());
        plane.api.wait_until_accepted(&token);
        if signal == Signal::TERM {
            return report.record(
                "Leader gets SIGTERM: until the standby has filled a Secret, s",
                Goal::Lower(Some(50.)),
                who,
                took,
            );
        }
        report.record("Leader gets SIGKILL: the same, s", Goal::Lower(None), who, took);
        if who == Contender::Ours {
            let renewed: DateTime<Utc> =
                text(&lease.expect("a Lease")["spec"]["renewTime"]).parse().expect("a time");
            report.record(
                "After SIGKILL: from the lease's expiry to that fill, s",
                Goal::Below(Some(0.3)),
                who,
                (filled - renewed).as_seconds_f64() - 15.,
            );
        }
    });
}

pub fn faults(report: &Report) {
    type Trial = (&'static str, f64, fn(&ControlPlane) -> Duration);
    let trials: [Trial; 6] = [
        ("Writes denied for 20 s: from then to a fill, s", 10., denial),
        ("Connections black-holed: from then to a fill, s", 10., black_hole),
        ("Key and CA files replaced: until both are in use, s", 10., reload),
        ("API server away for 30 s: from its readiness to a fill, s", 5., outage),
        ("etcd restored behind a balancer: from the server's readiness to a fill, s", 10., restore),
        ("The work's API server loses etcd: from then to a fill, s", 15., sick_server),
    ];
    side_by_side(
        Vec::from_iter(trials.into_iter().flat_map(|trial| vec![trial; report.runs])),
        |(name, limit, trial), plane| {
            report.record(
                name,
                Goal::Below(Some(limit)),
                Contender::Ours,
                trial(plane).as_secs_f64(),
            );
        },
    );
}

/// For just after the API server has started.
fn first_fill(plane: &ControlPlane) -> Duration {
    timed(|| {
        plane.api.create(SECRETS, "default", &token_secret("after", "default"));
        plane.api.token("default", "after");
    })
}

fn proxied(plane: &ControlPlane) -> (Proxy, Controller) {
    let proxy = Proxy::start(plane);
    let controller = Controller::launch(plane, proxy.port, &[]).ready();
    prepared(plane);
    (proxy, controller)
}

fn denial(plane: &ControlPlane) -> Duration {
    let (proxy, _controller) = proxied(plane);
    let denied = proxy.on(Call::is_work, Fault::Reply(403, "denied".into()));
    plane.api.create(SECRETS, "default", &token_secret("denied", "default"));
    thread::sleep(Duration::from_secs(20));
    drop(denied);
    timed(|| drop(plane.api.token("default", "denied")))
}

fn black_hole(plane: &ControlPlane) -> Duration {
    let (proxy, _controller) = proxied(plane);
    proxy.black_hole_connections();
    timed(|| drop(fill(plane)))
}

fn outage(plane: &ControlPlane) -> Duration {
    let _controller = Controller::start(plane, &[]);
    prepared(plane);
    plane.stop_api_server();
    thread::sleep(Duration::from_secs(30));
    plane.start_api_server();
    first_fill(plane)
}

fn restore(plane: &ControlPlane) -> Duration {
    let balancer = Relay::start(plane.port, Duration::ZERO);
    let _controller = Controller::launch(plane, balancer.port, &[]).ready();
    prepared(plane);
    plane.snapshot();
    (0..100).for_each(|_| drop(fill(plane)));
    plane.stop_api_server();
    thread::sleep(Duration::from_secs(20));
    plane.restore();
    first_fill(plane)
}

/// The leader reaches no other server, so the standby has to take over.
fn sick_server(plane: &ControlPlane) -> Duration {
    let (proxy, sick) = (Proxy::start(plane), plane.second_server());
    let _pinned = proxy.on(|call| call.resource != "leases", Fault::Divert(sick.port));
    let _leader = Controller::launch(plane, proxy.port, &[]).ready().leading();
    let _standby = Controller::start(plane, &[]);
    prepared(plane);
    let _stalled = sick.etcd_link.stall();
    timed(|| drop(fill(plane)))
}

fn reload(plane: &ControlPlane) -> Duration {
    let (key, ca, new_ca) = (
        plane.new_file(&plane.key.private),
        plane.new_file(plane.authority.pem()),
        plane.authority.pem() + &Authority::generate().pem(),
    );
    let _controller = Controller::start(
        plane,
        &[&flag("service-account-private-key-file", &key), &flag("root-ca-file", &ca)],
    );
    prepared(plane);
    std::fs::write(key, &plane.options.other_keys[0].private)
        .and(std::fs::write(ca, &new_ca))
        .expect("a writable folder");
    timed(|| {
        plane
            .api
            .wait_for(CONFIG_MAPS, "default", ROOT_CA, |found| found["data"]["ca.crt"] == new_ca);
        wait::until("the new key to sign", || segment(&fill(plane), 0)["alg"] == "ES256");
    })
}
