//! Many Secrets that are converted, or expire, at one moment. The stock controllers do neither.

use std::{thread::sleep, time::Instant};

use chrono::{TimeDelta, Utc};
use sa_testkit::{
    ControlPlane, Controller,
    api::{ACCOUNTS, SECRETS},
    objects::*,
};
use serde_json::{Value, json};

use crate::{
    ceiling,
    countdown::Countdown,
    fixtures::*,
    large::{FIXTURE, TOKENS, absorb},
    report::Report,
    trial::*,
};

const CONVERTED: &str = "5,000 Secrets converted at once";
const EXPIRED: &str = "5,000 Secrets expire at once";
/// No ratio can meet it, so only the ceiling counts.
const TARGETS: Option<[f64; 2]> = Some([1., 0.]);

fn annotate_all(plane: &ControlPlane, annotations: Value) {
    let patch = annotated(annotations).to_string();
    let path = |secret: &Value| SECRETS.path(text(&secret["metadata"]["namespace"]), name(secret));
    let paths = Vec::from_iter(
        plane.api.list(SECRETS, "", &format!("{ONLY_TOKENS}&resourceVersion=0")).iter().map(path),
    );
    plane.api.load(WRITERS).send("PATCH", paths.into_iter().map(|path| (path, patch.clone())));
}

pub fn all_at_once(report: &Report) {
    let changes = |plane| Countdown::start(plane, SECRETS, ONLY_TOKENS, "MODIFIED", TOKENS);
    for _ in 0..report.runs {
        let plane = FIXTURE.fresh();
        annotate_all(plane, json!({ LIFETIME: "24h" }));
        plane.api_server(await_quiet);
        let (start, done, meter) = (
            Contender::Ours.prepare(plane, plane.port, &[]),
            changes(plane),
            Meter::start(plane, None),
        );
        let process = start();
        meter.record(
            report,
            CONVERTED,
            (Contender::Ours, Some(&process)),
            (TOKENS, done.end()),
            TARGETS,
        );
        assert!(life(&plane.api.token(&namespace(0), "t0")).is_some());
        stop(process);

        let plane = FIXTURE.fresh();
        let updates = ceiling::updates(plane, SECRETS, ONLY_TOKENS, &plane.authority.pem());
        let requests = (0..TOKENS).map(|index| {
            let spec = json!({ "spec": { "boundObjectRef": { "apiVersion": "v1", "kind": "Secret", "name": format!("t{}", index % 5) } } });
            (ACCOUNTS.path(&namespace(index / 5), &format!("a{}", index % 5)) + "/token", spec.to_string())
        });
        let (load, done, meter) =
            (plane.api.load(ceiling::WRITERS), changes(plane), Meter::start(plane, None));
        load.send("POST", requests);
        load.send("PUT", updates);
        meter.record(report, CONVERTED, (Contender::Ceiling, None), (TOKENS, done.end()), TARGETS);

        let (plane, moment) = (FIXTURE.fresh(), Utc::now() + TimeDelta::seconds(18));
        annotate_all(plane, json!({ EXPIRES: moment.to_rfc3339() }));
        let controller = Controller::start(plane, &[]).leading();
        let (done, mut meter) = (changes(plane), Meter::start(plane, Some(&controller)));
        sleep((moment - Utc::now()).to_std().expect("the moment is still to come"));
        meter.started = Instant::now();
        meter.record(
            report,
            EXPIRED,
            (Contender::Ours, Some(&controller)),
            (TOKENS, done.end()),
            TARGETS,
        );
        drop(controller);
        let plane = FIXTURE.fresh();
        absorb(
            report,
            EXPIRED,
            plane,
            ceiling::updates(plane, SECRETS, ONLY_TOKENS, &plane.authority.pem()),
        );
    }
}
