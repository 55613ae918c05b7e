//! Ten times the namespaces, accounts and tokens, to see how our costs grow; and `audit` on them.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use sa_testkit::{
    ControlPlane, Controller,
    api::{ACCOUNTS, NAMESPACES, SECRETS},
    objects::*,
    proxy::{Fault, Proxy},
    tools,
};
use serde_json::Value;

use crate::{
    fixtures::*,
    large::start_up,
    report::{Goal, Report},
    trial::*,
};

pub fn ten_times(report: &Report) {
    let plane = &cluster(Default::default());
    for (name, namespaces) in [("5,000 tokens", 0..1000), ("50,000 tokens", 1000..10_000)] {
        eprintln!("   growing the cluster to {name}");
        in_parallel(WRITERS, namespaces.len(), |index| {
            let namespace = namespace(namespaces.start + index);
            plane.api.create(NAMESPACES, "", &named(&namespace));
            for (account_name, secret) in
                (0..5).map(|index| (format!("a{index}"), format!("t{index}")))
            {
                plane.api.create(ACCOUNTS, &namespace, &account(&account_name, &[&secret]));
                plane.api.create(SECRETS, &namespace, &token_secret(&secret, &account_name));
            }
        });
        let started = Instant::now();
        let cpu = settle(plane);
        for (measure, time) in [("time", started.elapsed()), ("CPU", cpu)] {
            report.record(
                &format!("{name}: the backlog that leads there, {measure} per object, ms"),
                Goal::Below(None),
                Contender::Ours,
                milliseconds(time) / (7 * namespaces.len()) as f64,
            );
        }
        for who in report.turns([Contender::Ours]) {
            plane.api_server(await_quiet);
            stop(start_up(
                report,
                name,
                who,
                plane,
                who.prepare(plane, plane.port, &[]),
                namespaces.end - 1,
                [None, None, (namespaces.end == 10_000).then_some(45.)].map(Goal::Below),
            ));
        }
    }
    relist(report, plane);
    audit(report, plane);
    crate::commands::time(report, "50,000 tokens in 10,000 namespaces", plane);
    renewing(report, plane);
}

fn renewing(report: &Report, plane: &ControlPlane) {
    const WATCHED: Duration = Duration::from_secs(30);
    let controller = Controller::start(plane, &["--leader-elect=false"]);
    let mut convert = tools::product();
    convert
        .args(["convert", "-A", "--yes", "--leader-elect=false"])
        .env("KUBECONFIG", plane.admin_kubeconfig());
    let (seconds, _) = measure(convert.stdout(Stdio::null()).stderr(Stdio::null()));
    report.record("`convert -A` of 50,000 tokens, s", Goal::Below(None), Contender::Ours, seconds);
    await_quiet(&controller);
    let requests =
        |method| controller.metric(&format!(r#"rest_client_requests_total{{method="{method}""#));
    let (writes, all, cpu) =
        (requests("PUT"), controller.metric("rest_client_requests_total"), controller.cpu_time());
    std::thread::sleep(WATCHED);
    let share = (controller.cpu_time() - cpu).div_duration_f64(WATCHED);
    let rate = (controller.metric("rest_client_requests_total") - all) / WATCHED.as_secs_f64();
    assert_eq!(requests("PUT"), writes);
    for (measure, limit, value) in [
        ("% of a core", Some(1.), share * 100.),
        ("requests a second", None, rate),
        ("peak memory, MiB", None, controller.memory("VmHWM")),
    ] {
        report.record(
            &format!("50,000 renewing Secrets, settled: {measure}"),
            Goal::Below(limit),
            Contender::Ours,
            value,
        );
    }
}

fn relist(report: &Report, plane: &ControlPlane) {
    let proxy = Proxy::start(plane);
    let controller = Controller::launch(plane, proxy.port, &["--leader-elect=false"]).ready();
    await_quiet(&controller);
    let (before, lists) = (controller.memory("VmHWM"), controller.metric("lists_total"));
    proxy.on(|call| call.verb == "watch", Fault::Gap).wait_for_hits(5);
    controller.wait_for_metric("lists_total", |now| now >= 2. * lists);
    await_quiet(&controller);
    let growth = controller.memory("VmHWM") / before;
    report.record(
        "50,000 tokens: peak memory after a relist, times that before",
        Goal::Below(Some(2.)),
        Contender::Ours,
        growth,
    );
}

fn audit(report: &Report, plane: &ControlPlane) {
    let file = plane.path("listing.json");
    for who in report.turns(BOTH) {
        let (mut command, arguments) = match who {
            Contender::Stock => (tools::tool("kubectl"), &["get", "secrets", "-A", "-o=json"][..]),
            _ => (tools::product(), &["audit", "-A", "-o=json"][..]),
        };
        command
            .args(arguments)
            .env("KUBECONFIG", plane.admin_kubeconfig())
            .env("KUBECACHEDIR", plane.path("kubectl-cache"));
        let (seconds, peak) = measure(
            command.stdout(std::fs::File::create(&file).expect("a file")).stderr(Stdio::null()),
        );
        report.record(
            "`audit -A` beside `kubectl get secrets -A -o json`, 50,000 tokens: s",
            Goal::Lower(Some(2.)),
            who,
            seconds,
        );
        report.record("The same: peak memory of the command, MiB", Goal::Lower(None), who, peak);
        if who == Contender::Ours {
            report.record(
                "`audit -A` of 50,000 tokens, with privilege and users: s",
                Goal::Below(Some(10.)),
                who,
                seconds,
            );
            report.record(
                "`audit -A` of 50,000 tokens: peak memory, MiB",
                Goal::Below(Some(100.)),
                who,
                peak,
            );
            let found: Value =
                serde_json::from_slice(&std::fs::read(&file).expect("its output")).expect("JSON");
            assert!(
                items(&found["items"]).len() >= 50_000
                    && items(&found["items"]).iter().all(|item| item["authenticates"] == true)
            );
        }
    }
}
