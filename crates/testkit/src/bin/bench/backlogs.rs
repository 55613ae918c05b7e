//! Piles of work, from the start of the process.

use std::time::{Duration, Instant};

use sa_testkit::{
    ControlPlane, Kind,
    api::{ACCOUNTS, CONFIG_MAPS, SECRETS},
    control_plane::flag,
    objects::*,
    process::Process,
    relay::Relay,
    stock,
};

use crate::{
    ceiling,
    countdown::Countdown,
    fixtures::*,
    latency::Stopwatch,
    report::{Goal, Report},
    trial::*,
};

const SHAPE: (usize, usize) = (40, 100);
const TOKENS: usize = SHAPE.0 * SHAPE.1;
/// Fills and deletions are close to their targets, so noise must be averaged over more runs.
const RUNS_FACTOR: usize = 3;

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
    for who in (0..RUNS_FACTOR).flat_map(|_| report.turns(WITH_CEILING)) {
        let plane = fixture.fresh();
        let process = if who == Contender::Ceiling {
            let ready_made = ceiling::fills(plane);
            let (filled, meter) = (
                Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", TOKENS),
                Meter::start(plane, None),
            );
            plane.api.load(ceiling::WRITERS).send("PUT", ready_made);
            meter.record(report, name, (who, None), (TOKENS, filled.end()), targets);
            None
        } else {
            Some(fill(
                report,
                name,
                who,
                plane,
                TOKENS,
                who.prepare(plane, plane.port, &[]),
                targets,
            ))
        };
        plane.api_server(await_quiet);

        let (deleted, meter) = (
            Countdown::start(plane, SECRETS, ONLY_TOKENS, "DELETED", TOKENS),
            Meter::start(plane, process.as_ref()),
        );
        let deletions = (0..TOKENS).flat_map(|index| {
            let path = |kind: Kind, letter| {
                kind.path(&namespace(index / SHAPE.1), &format!("{letter}{}", index % SHAPE.1))
            };
            [path(ACCOUNTS, 'a')].into_iter().chain(process.is_none().then(|| path(SECRETS, 't')))
        });
        let writers = if process.is_some() { WRITERS } else { ceiling::WRITERS };
        plane.api.load(writers).send("DELETE", deletions.map(|path| (path, String::new())));
        meter.record(
            report,
            "Their accounts deleted",
            (who, process.as_ref()),
            (TOKENS, deleted.end()),
            Some([1.1, 3.]),
        );
        assert_filled(plane, 0, "");
    }

    let plane = fixture.fresh();
    let identity = stock_identity(plane, plane.port);
    let (filled, started) =
        (Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", 100), Instant::now());
    let _on_its_defaults = stock::start(plane, &[&identity]);
    let rate = 100. / (filled.end() - started).as_secs_f64();
    report.record(
        "First 100 Secrets with the default rate limit: per second",
        Goal::Higher(None),
        Contender::Stock,
        rate,
    );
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
        let ready_made = ceiling::namespace_defaults(COUNT, &template);
        let [accounts, cas] =
            [ACCOUNTS, CONFIG_MAPS].map(|kind| Countdown::start(plane, kind, "", "ADDED", COUNT));
        let meter = Meter::start(plane, None);
        let process = (who != Contender::Ceiling).then(start);
        if process.is_none() {
            plane.api.load(ceiling::WRITERS).send("POST", ready_made);
        }
        meter.record(
            report,
            "3,000 namespaces",
            (who, process.as_ref()),
            (2 * COUNT, accounts.end().max(cas.end())),
            Some([2., 3.]),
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
    Stopwatch::start(plane).time_a_fill();
}

pub fn variants(report: &Report) {
    let fixture = empty_secrets();
    let ecdsa = flag(
        "service-account-private-key-file",
        fixture.new_file(&fixture.options.other_keys[0].private),
    );
    let (ecdsa, far) = ([&*ecdsa], Relay::start(fixture.port, Duration::from_micros(2500)));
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
            Stopwatch::start(plane).time_a_fill(),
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
