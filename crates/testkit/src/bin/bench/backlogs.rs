//! Piles of work, from the start of the process, and single Secrets.

use std::time::{Duration, Instant};

use sa_testkit::{
    ControlPlane,
    api::{ACCOUNTS, CONFIG_MAPS, SECRETS},
    control_plane::flag,
    objects::*,
    process::Process,
    proxy::DelayLine,
    stock,
};
use serde_json::{Value, json};

use crate::{
    fixtures::*,
    report::{Goal, Report, median},
    trial::*,
};

const SHAPE: (usize, usize) = (40, 100);
const TOKENS: usize = SHAPE.0 * SHAPE.1;
/// As many as our controllers have in flight.
const CEILING_WRITERS: usize = 32;

fn empty_secrets() -> Fixture {
    Fixture::new(|plane| {
        create_namespaces(plane, SHAPE.0);
        settle(plane);
        create_tokens(plane, SHAPE);
    })
}

/// Times a backlog of fills, and leaves the controller running.
fn fill(
    report: &Report,
    name: &str,
    who: Contender,
    plane: &ControlPlane,
    count: usize,
    start: impl FnOnce() -> Process,
    targets: Option<[f64; 2]>,
) -> Process {
    let (filled, meter) = (
        Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", count),
        Meter::start(plane, None),
    );
    let process = start();
    meter.record(report, name, (who, Some(&process)), (count, filled.end()), targets);
    assert_filled(plane, count, &plane.authority.pem());
    process
}

pub fn tokens(report: &Report) {
    let (fixture, name, targets) = (empty_secrets(), "4,000 empty Secrets", Some([2., 3.5]));
    for who in report.turns(WITH_CEILING) {
        let plane = fixture.fresh();
        if who == Contender::Ceiling {
            let ready_made = Vec::from_iter(
                plane
                    .api
                    .list(SECRETS, "", ONLY_TOKENS)
                    .into_iter()
                    .map(|secret| as_filled(plane, secret)),
            );
            let (filled, meter) = (
                Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", TOKENS),
                Meter::start(plane, None),
            );
            in_parallel(CEILING_WRITERS, TOKENS, |index| {
                plane.api.write_blindly("PUT", &ready_made[index].0, &ready_made[index].1)
            });
            meter.record(report, name, (who, None), (TOKENS, filled.end()), targets);
            continue;
        }
        let process =
            fill(report, name, who, plane, TOKENS, who.prepare(plane, plane.port, &[]), targets);
        plane.api_server(await_quiet);

        let (deleted, meter) = (
            Countdown::start(plane, SECRETS, ONLY_TOKENS, "DELETED", TOKENS),
            Meter::start(plane, Some(&process)),
        );
        in_parallel(WRITERS, TOKENS, |index| {
            plane.api.write_blindly(
                "DELETE",
                &ACCOUNTS.path(&namespace(index / SHAPE.1), &format!("a{}", index % SHAPE.1)),
                "",
            );
        });
        meter.record(
            report,
            "Their accounts deleted",
            (who, Some(&process)),
            (TOKENS, deleted.end()),
            Some([1., 3.]),
        );
        assert_filled(plane, 0, "");
        plane.api_server(await_quiet);
        report.record(
            "One Secret at a time: created to filled, ms",
            Goal::Lower(Some(2.)),
            who,
            median(latencies(plane, 300)),
        );
    }

    let plane = fixture.fresh();
    let (filled, started) =
        (Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", 100), Instant::now());
    let _on_its_defaults = stock::start(plane, &[]);
    let rate = 100. / (filled.end() - started).as_secs_f64();
    report.record(
        "First 100 Secrets with the default rate limit: per second",
        Goal::Higher(None),
        Contender::Stock,
        rate,
    );
}

fn as_filled(plane: &ControlPlane, secret: Value) -> (String, String) {
    let namespace = text(&secret["metadata"]["namespace"]).to_owned();
    let data = json!({ "token": encode("x".repeat(950)), "ca.crt": encode(plane.authority.pem()), "namespace": encode(&namespace) });
    let metadata = json!({ "managedFields": null, "annotations": { ACCOUNT_UID: uid(&secret) } });
    (
        SECRETS.path(&namespace, name(&secret)),
        merged(secret, json!({ "metadata": metadata, "data": data })).to_string(),
    )
}

/// From the watch event for a Secret's creation to the one for its token.
fn latencies(plane: &ControlPlane, count: usize) -> Vec<f64> {
    let (events, (arrivals, arrived)) =
        (plane.api.watch(SECRETS, "default", ""), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        events.map(|_| Instant::now()).try_for_each(|time| arrivals.send(time))
    });
    let sample = |_| {
        plane.api.create(
            SECRETS,
            "default",
            &token_secret(&format!("s{}", fastrand::u64(..)), "default"),
        );
        let [created, filled] =
            [(); 2].map(|()| arrived.recv_timeout(Duration::from_secs(60)).expect("a watch event"));
        std::thread::sleep(Duration::from_millis(3));
        milliseconds(filled - created)
    };
    (0..count).map(sample).collect()
}

pub fn namespaces(report: &Report) {
    const COUNT: usize = 3000;
    let fixture = Fixture::new(|plane| {
        settle(plane);
        create_namespaces(plane, COUNT);
    });
    for who in report.turns(WITH_CEILING) {
        let (plane, start) = (fixture.fresh(), who.prepare(&fixture, fixture.port, &[]));
        let template = plane.api.get(CONFIG_MAPS, "default", ROOT_CA).expect("a published CA");
        let root_ca = json!({ "metadata": { "name": ROOT_CA, "annotations": template["metadata"]["annotations"] }, "data": template["data"] });
        let ready_made =
            [(ACCOUNTS, named("default").to_string()), (CONFIG_MAPS, root_ca.to_string())];
        let [accounts, cas] =
            [ACCOUNTS, CONFIG_MAPS].map(|kind| Countdown::start(plane, kind, "", "ADDED", COUNT));
        let meter = Meter::start(plane, None);
        let process = (who != Contender::Ceiling).then(start);
        if process.is_none() {
            in_parallel(CEILING_WRITERS, 2 * COUNT, |index| {
                let (kind, body) = &ready_made[index % 2];
                plane.api.write_blindly("POST", &kind.path(&namespace(index / 2), ""), body);
            });
        }
        meter.record(
            report,
            "3,000 namespaces",
            (who, process.as_ref()),
            (2 * COUNT, accounts.end().max(cas.end())),
            Some([1.2, 3.]),
        );
        let published =
            plane.api.list(CONFIG_MAPS, "", &format!("fieldSelector=metadata.name%3D{ROOT_CA}"));
        assert!(
            published.len() > COUNT
                && published.iter().all(|found| found["data"] == template["data"])
        );
    }

    let idle = cluster(Default::default());
    for who in report.turns(BOTH) {
        let process = who.start(&idle, &[]);
        fill_one(&idle);
        await_quiet(&process);
        report.record(
            "Idle: resident memory, MiB",
            Goal::Lower(Some(6.)),
            who,
            process.memory("VmRSS"),
        );
        stop(process);
    }
}

fn fill_one(plane: &ControlPlane) {
    plane.api.wait_for(ACCOUNTS, "default", "default", |_| true);
    latencies(plane, 1);
}

pub fn variants(report: &Report) {
    let fixture = empty_secrets();
    let ecdsa = flag(
        "service-account-private-key-file",
        fixture.new_file(&fixture.options.other_keys[0].private),
    );
    let (ecdsa, far) = ([&*ecdsa], DelayLine::start(fixture.port, Duration::from_micros(2500)));
    for who in report.turns(BOTH) {
        let plane = fixture.fresh();
        fill(
            report,
            "The Secrets with a P-256 key",
            who,
            plane,
            TOKENS,
            who.prepare(plane, plane.port, &ecdsa),
            None,
        );
        let plane = fixture.fresh();
        fill(
            report,
            "The Secrets, 5 ms from the API server",
            who,
            plane,
            TOKENS,
            who.prepare(plane, far.port, &[]),
            None,
        );

        let plane = fixture.fresh();
        let (under_way, _process) =
            (Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", 300), who.start(plane, &[]));
        under_way.end();
        report.record(
            "A new Secret's wait behind that backlog, ms",
            Goal::Lower(None),
            who,
            latencies(plane, 1)[0],
        );
    }
}

pub fn one_account(report: &Report) {
    const COUNT: usize = 10_000;
    let fixture = Fixture::new(|plane| {
        create_namespaces(plane, 1);
        settle(plane);
        plane.api.create(ACCOUNTS, &namespace(0), &named("a"));
        create_in_each(plane, SECRETS, (1, COUNT), |index| token_secret(&format!("t{index}"), "a"));
    });
    for who in report.turns(BOTH) {
        let plane = fixture.fresh();
        let process = fill(
            report,
            "10,000 Secrets of one account",
            who,
            plane,
            COUNT,
            who.prepare(plane, plane.port, &[]),
            None,
        );
        let (deleted, meter) = (
            Countdown::start(plane, SECRETS, ONLY_TOKENS, "DELETED", COUNT),
            Meter::start(plane, Some(&process)),
        );
        plane.api.delete(ACCOUNTS, &namespace(0), "a");
        meter.record(
            report,
            "That account deleted",
            (who, Some(&process)),
            (COUNT, deleted.end()),
            None,
        );
        assert_filled(plane, 0, "");
    }
}
