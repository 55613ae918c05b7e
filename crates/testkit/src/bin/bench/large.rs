//! A settled cluster of 1,000 namespaces, most of whose objects are none of our business.

use std::{sync::LazyLock, time::Instant};

use sa_testkit::{
    ControlPlane,
    api::{CONFIG_MAPS, PODS, SECRETS},
    control_plane::flag,
    objects::*,
    pki::Authority,
    process::Process,
};
use serde_json::{Value, json};

use crate::{
    ceiling,
    countdown::Countdown,
    fixtures::*,
    report::{Goal, Report},
    trial::*,
};

const NAMESPACES: usize = 1000;
pub const TOKENS: usize = 5 * NAMESPACES;

const NEW_CA: &str = "A new CA in 6,000 objects";
const CLEANER: &str = "Cleaner marks 5,000 tokens among 10,000 Pods";

pub static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    Fixture::new(|plane| {
        create_namespaces(plane, NAMESPACES);
        create_tokens(plane, (NAMESPACES, 5));
        settle(plane);
        create_in_each(plane, PODS, (NAMESPACES, 10), workload_pod);
        create_in_each(plane, SECRETS, (NAMESPACES, 10), |index| {
            with_text(index, &encode("s".repeat(8192)))
        });
        create_in_each(plane, CONFIG_MAPS, (NAMESPACES, 5), |index| {
            with_text(index, &"c".repeat(1024))
        });
    })
});

fn with_text(index: usize, text: &str) -> Value {
    merged(named(&format!("other{index}")), json!({ "data": { "value": text } }))
}

fn workload_pod(index: usize) -> Value {
    let variables = Vec::from_iter(
        (0..5).map(|number| json!({ "name": format!("SETTING_{number}"), "value": "some value" })),
    );
    let container = json!({
        "name": "main",
        "image": "shop/web:1.0",
        "env": variables,
        "envFrom": [{ "secretRef": { "name": format!("other{index}") } }],
        "ports": [{ "containerPort": 8080 }],
        "resources": { "requests": { "cpu": "10m", "memory": "64Mi" } },
    });
    merged(
        pod(&format!("other{index}"), json!({ "containers": [container] })),
        labelled(json!({ "app": "web" })),
    )
}

/// Times a start until a Secret that sorts after all the others is filled.
pub fn start_up(
    report: &Report,
    name: &str,
    who: Contender,
    plane: &ControlPlane,
    start: impl FnOnce() -> Process,
    last: usize,
    goals: [Goal; 3],
) -> Process {
    let secret = format!("z{}", fastrand::u32(..));
    let created = Countdown::start(plane, SECRETS, ONLY_TOKENS, "ADDED", 1);
    plane.api.create(SECRETS, &namespace(last), &token_secret(&secret, "default"));
    created.end();
    let (filled, started) =
        (Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", 1), Instant::now());
    let process = start();
    report.record(
        &format!("{name}: start to first new token, s"),
        goals[0],
        who,
        (filled.end() - started).as_secs_f64(),
    );
    await_quiet(&process);
    report.record(
        &format!("{name}: start-up CPU, s"),
        goals[1],
        who,
        process.cpu_time().as_secs_f64(),
    );
    report.record(&format!("{name}: peak memory, MiB"), goals[2], who, process.memory("VmHWM"));
    plane.api.wait_until_accepted(&plane.api.token(&namespace(last), &secret));
    process
}

pub fn settled(report: &Report) {
    let goals = [2., 5., 20.].map(|target| Goal::Lower(Some(target)));
    let new_ca = FIXTURE.authority.pem() + &Authority::generate().pem();
    let new_ca_flag = flag("root-ca-file", FIXTURE.new_file(&new_ca));
    for who in report.turns(BOTH) {
        let plane = FIXTURE.fresh();
        let process = start_up(
            report,
            "Large cluster",
            who,
            plane,
            who.prepare(plane, plane.port, &[]),
            NAMESPACES - 1,
            goals,
        );

        let before = process.cpu_time();
        let patch = |index: usize| {
            let path =
                [PODS, SECRETS, CONFIG_MAPS][index % 3].path(&namespace(index / 3), "other0");
            (path, labelled(json!({ "churn": "yes" })).to_string())
        };
        plane.api.load(WRITERS).send("PATCH", (0..3000).map(patch));
        report.record(
            "3,000 unrelated objects change: CPU, ms",
            Goal::Lower(None),
            who,
            milliseconds(process.cpu_time() - before),
        );
        stop(process);

        // From a restart, which is the only way that the stock controllers learn of it.
        let (flags, published) = (
            [&*new_ca_flag],
            plane
                .api
                .list(
                    CONFIG_MAPS,
                    "",
                    &format!("resourceVersion=0&fieldSelector=metadata.name%3D{ROOT_CA}"),
                )
                .len(),
        );
        let start = who.prepare(plane, plane.port, &flags);
        let secrets = Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", TOKENS + 1);
        let config_maps = Countdown::start(plane, CONFIG_MAPS, "", "MODIFIED", published);
        let (meter, process) = (Meter::start(plane, None), start());
        meter.record(
            report,
            NEW_CA,
            (who, Some(&process)),
            (TOKENS + published, secrets.end().max(config_maps.end())),
            Some([2., 0.]),
        );
        assert_filled(plane, TOKENS + 1, &new_ca);
    }
    for _ in 0..report.runs {
        let (plane, root_cas) =
            (FIXTURE.fresh(), format!("fieldSelector=metadata.name%3D{ROOT_CA}"));
        let writes = [(SECRETS, ONLY_TOKENS), (CONFIG_MAPS, &root_cas)]
            .map(|(kind, query)| ceiling::updates(plane, kind, query, &new_ca));
        absorb(report, NEW_CA, plane, writes.concat());
    }
}

/// Records the ceiling for these updates, of which each token has one.
pub fn absorb(report: &Report, name: &str, plane: &ControlPlane, writes: Vec<(String, Vec<u8>)>) {
    let (count, done, meter) = (
        writes.len(),
        Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", TOKENS),
        Meter::start(plane, None),
    );
    plane.api.load(ceiling::WRITERS).send("PUT", writes);
    meter.record(
        report,
        name,
        (Contender::Ceiling, None),
        (count, done.end().max(Instant::now())),
        Some([0.; 2]),
    );
}

pub fn cleaner(report: &Report) {
    for who in report.turns(BOTH) {
        let plane = FIXTURE.fresh();
        track_since(&plane.api, &days_ago(1000));
        let start =
            who.prepare(plane, plane.port, &["--legacy-service-account-token-clean-up-period=1s"]);
        let (marked, meter) = (
            Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", TOKENS),
            Meter::start(plane, None),
        );
        let process = start();
        meter.record(
            report,
            CLEANER,
            (who, Some(&process)),
            (TOKENS, marked.end()),
            Some([2.5, 0.]),
        );
        report.record(
            "The same: peak memory, MiB",
            Goal::Lower(None),
            who,
            process.memory("VmHWM"),
        );
        assert_eq!(
            plane
                .api
                .list(SECRETS, "", &format!("resourceVersion=0&labelSelector={INVALID_SINCE}"))
                .len(),
            TOKENS
        );
        drop(process);
        if who == Contender::Ours {
            let plane = FIXTURE.fresh();
            absorb(
                report,
                CLEANER,
                plane,
                ceiling::updates(plane, SECRETS, ONLY_TOKENS, &plane.authority.pem()),
            );
        }
    }
}
