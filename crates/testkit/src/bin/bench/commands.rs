//! Every command, a scrape and a standby's start, on clusters shaped unlike the others.

use std::{fs, process::Stdio};

use sa_testkit::{ControlPlane, Controller, api::PODS, control_plane::flag, objects::*, tools};
use serde_json::json;

use crate::{
    fixtures::*,
    report::{Goal, Report},
    trial::*,
};

pub fn each(report: &Report) {
    for (name, shape) in [("50 tokens", (5, 10)), ("50,000 tokens in 5 namespaces", (5, 10_000))] {
        let plane = &cluster(Default::default());
        create_namespaces(plane, shape.0);
        create_tokens(plane, shape);
        settle(plane);
        create_in_each(plane, PODS, (shape.0, shape.1 / 10), |index| {
            pod(&format!("p{index}"), mounting(&format!("t{index}")))
        });
        time(report, name, plane);
    }
}

pub fn time(report: &Report, name: &str, plane: &ControlPlane) {
    let record = |what: &str, seconds| {
        report.record(&format!("{name}: {what}, s"), Goal::Below(None), Contender::Ours, seconds)
    };
    let leader = Controller::start(plane, &[]).leading();
    await_quiet(&leader);
    record("a scrape", timed(|| assert_eq!(leader.get("/metrics").0, 200)).as_secs_f64());
    record("a standby's start", timed(|| drop(Controller::start(plane, &[]))).as_secs_f64());

    let event = json!({ "auditID": "1", "requestReceivedTimestamp": "2030-01-01T00:00:00Z" });
    fs::write(plane.path("one.log"), event.to_string()).expect("a writable folder");
    let one = format!("-n {} t1", namespace(0));
    for command in [
        "check --service-account-private-key-file=sa.key",
        "audit -A",
        "audit -A -o=csv",
        "audit -A -o=yaml",
        "audit -A --find-copies",
        "audit -A --audit-log=one.log --only=privileged",
        "audit ONE",
        "inspect ONE",
        "reissue -A --dead",
        "retire -A --dry-run",
        "retire ONE --yes",
        "retire ONE --undo --yes",
        "convert ONE --yes",
        "convert ONE --undo --yes",
        "keys list --key-file=sa.key",
    ] {
        let mut product = tools::product();
        product
            .current_dir(plane.path(""))
            .args(command.replace("ONE", &one).split(' '))
            .arg(flag("kubeconfig", plane.admin_kubeconfig()));
        record(
            &format!("`{command}`"),
            measure(product.stdout(Stdio::null()).stderr(Stdio::null())).0,
        );
    }
}
