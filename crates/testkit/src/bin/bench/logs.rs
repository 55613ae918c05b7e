//! `audit --audit-log` on a gigabyte, beside the jq filter that finds the same callers.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    process::{Command, Stdio},
};

use sa_testkit::{
    api::SECRETS,
    control_plane::{Options, flag},
    objects::*,
    tools, wait,
};
use serde_json::Value;

use crate::{
    fixtures::*,
    report::{Goal, Report},
    trial::*,
};

const SIZE: usize = 1 << 30;
/// One event in so many is of a legacy token.
const SHARE: usize = 10;
const FILTER: &str = r#"select(.annotations["authentication.k8s.io/legacy-token"])
    | [.auditID, .annotations["authentication.k8s.io/legacy-token-manual-secret"], .userAgent, .sourceIPs[0], .requestReceivedTimestamp]"#;

pub fn a_gigabyte(report: &Report) {
    let plane = cluster(Options { audit: true, ..Options::default() });
    plane.api.create(SECRETS, "default", &token_secret("s", "default"));
    settle(&plane);
    let token = plane.api.token("default", "s");
    let real = wait::until_some("a request with the token to be logged", || {
        plane.api.with_token(&token).request("GET", "/api", &Value::Null);
        fs::read_to_string(plane.path("audit.log"))
            .ok()
            .filter(|log| log.contains("manual-secret") && log.ends_with('\n'))
    });
    let (legacy, others): (Vec<_>, Vec<_>) =
        real.lines().partition(|line| line.contains("manual-secret"));
    let (path, mut written, mut requests) = (plane.path("large.log"), 0, 0);
    let mut log = BufWriter::new(File::create(&path).expect("a file"));
    for (index, other) in others.iter().cycle().enumerate() {
        let line = if index % SHARE == 0 { legacy[0] } else { other }.replacen(
            r#""auditID":""#,
            &format!(r#""auditID":"{index}"#),
            1,
        );
        writeln!(log, "{line}").expect("room for the log");
        (written, requests) = (written + line.len(), requests + usize::from(index % SHARE == 0));
        if written >= SIZE {
            break;
        }
    }
    drop(log);
    let output = plane.path("output");
    for who in report.turns(BOTH) {
        let mut command =
            if who == Contender::Stock { Command::new("jq") } else { tools::product() };
        match who {
            Contender::Stock => command.args(["-c", FILTER]).arg(&path),
            _ => command
                .args(["audit", "-o=json", &flag("audit-log", &path)])
                .env("KUBECONFIG", plane.admin_kubeconfig()),
        };
        let (seconds, peak) =
            measure(command.stdout(File::create(&output).expect("a file")).stderr(Stdio::null()));
        report.record(
            "A 1 GB audit log, `audit` beside jq: s",
            Goal::Lower(Some(10.)),
            who,
            seconds,
        );
        let found = fs::read_to_string(&output).expect("its output");
        if who == Contender::Ours {
            report.record("A 1 GB audit log: peak memory, MiB", Goal::Below(None), who, peak);
            assert!(found.contains(&format!(r#""requests": {requests},"#)));
        } else {
            assert_eq!(found.lines().count(), requests);
        }
    }
}
