use std::{fs, process::Command};

use super::audit;
use crate::support::*;

/// Calls the API server as curl would, under a name of its own.
fn call(cluster: &Cluster, token: &str, agent: &str, times: usize) {
    let header = cluster.new_file(format!("Authorization: Bearer {token}"));
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--user-agent", agent, "--cacert"])
        .arg(cluster.path("ca.crt"));
    curl.arg("--header").arg(format!("@{}", header.display()));
    tools::stdout(curl.arg(format!("https://127.0.0.1:{}/api?n=[1-{times}]", cluster.port)));
}

/// Each caller's user agent and count.
fn callers(found: &Run, secret: &str) -> Vec<(String, u64)> {
    let item = found.item(secret);
    let caller =
        |caller: &Value| (text(&caller["userAgent"]).into(), caller["requests"].as_u64().unwrap());
    items(&item["callers"]).iter().map(caller).collect()
}

/// Made up from Google's documentation.
fn as_gke(event: &Value) -> Value {
    json!({
        "insertId": format!("{}{}", event["auditID"], event["stage"]),
        "labels": event.get("annotations").unwrap_or(&json!({})),
        "operation": { "id": event["auditID"], "producer": "k8s.io" },
        "protoPayload": {
            "authenticationInfo": { "principalEmail": text(&event["user"]["username"]) },
            "requestMetadata": { "callerIp": event["sourceIPs"][0], "callerSuppliedUserAgent": text(&event["userAgent"]) },
        },
        "timestamp": event["requestReceivedTimestamp"],
    })
}

#[test]
fn callers_are_those_who_really_called_however_the_log_was_saved() {
    // Every stage is logged, so that each request has several events.
    let policy = sa_testkit::process::scratch();
    let rules =
        json!([{ "level": "None", "users": ["system:apiserver"] }, { "level": "Metadata" }]);
    fs::write(
        policy.path().join("policy"),
        json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules }).to_string(),
    )
    .unwrap();
    let cluster = Cluster::new(Options {
        flags: vec![flag("audit-policy-file", policy.path().join("policy"))],
        ..Options::default()
    });
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("a", &["auto"]);
    let [manual, auto, reviewed, _] =
        ["manual", "auto", "reviewed", "silent"].map(|secret| ns.filled(secret, "a"));
    cluster.settle(&controller);
    controller.stop();
    call(&cluster, &manual, "deploy/1", 5);
    call(&cluster, &manual, "=cmd|calc \u{202e}", 2);
    call(&cluster, &auto, "backup/2", 3);
    assert!(cluster.api.identity(&reviewed).is_some());
    let pod = create_pod(&ns, "p", json!({ "serviceAccountName": "a" }));
    let binding = json!({ "expirationSeconds": 3607, "boundObjectRef": { "kind": "Pod", "name": "p", "uid": uid(&pod) } });
    let projected = cluster.api.request_token(&ns.name, "a", &binding);
    let stale = merged(segment(&projected, 1), json!({ "kubernetes.io": { "warnafter": 1 } }));
    call(&cluster, &cluster.key.sign(&segment(&projected, 0), &stale), "old-client/3", 4);

    let log = wait::until_some("the last request to be logged", || {
        let log = fs::read_to_string(cluster.path("audit.log")).unwrap();
        (log.matches("old-client/3").count() == 8 && log.ends_with('\n')).then_some(log)
    });
    let read = |files: &[&[u8]]| {
        let flags =
            Vec::from_iter(files.iter().map(|file| flag("audit-log", cluster.new_file(file))));
        audit(&cluster, &ns, &Vec::from_iter(flags.iter().map(String::as_str).chain(["-o=json"])))
    };
    let clean = read(&[log.as_bytes()]).exits(0).says("0 lines skipped");
    assert_eq!(
        callers(&clean, "manual"),
        [("deploy/1".into(), 5), ("=cmd|calc \u{202e}".into(), 2)]
    );
    assert_eq!(callers(&clean, "auto"), [("backup/2".into(), 3)]);
    assert_eq!(
        [&clean.item("silent")["callers"], &clean.item("auto")["callers"][0]["sourceIP"]],
        [&json!([]), &json!("127.0.0.1")]
    );
    assert_eq!(
        [&clean.item("reviewed")["callers"], &clean.item("reviewed")["lastUsed"]],
        [&json!([]), &json!(days_ago(0))]
    );
    let stale = &clean.json()["auditLog"]["staleTokenUsers"][0];
    assert_eq!(
        [&stale["serviceAccount"], &stale["callers"][0]["requests"]],
        [&json!("a"), &json!(4)]
    );

    let (lines, file) = (Vec::from_iter(log.lines()), cluster.new_file(&log));
    let events =
        Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let gzip = Command::new("gzip").arg("--stdout").args([&file, &file]).output().unwrap().stdout;
    let eks =
        json!({ "events": Vec::from_iter(lines.iter().map(|line| json!({ "message": line }))) });
    let aks = lines
        .iter()
        .chain(&["I0101 not JSON"])
        .map(|line| json!({ "properties": { "log": line } }));
    let saved: [Vec<u8>; 8] = [
        format!("\u{feff}{}", log.replace('\n', "\r\n")).into(),
        format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip,
        String::from_iter(events.iter().map(|event| format!("{event:#}\n"))).into(),
        format!("{}\n{log}{}", &lines[0][40..], &lines[0][..90]).into(),
        format!("{eks:#}").into(),
        json!({ "records": Vec::from_iter(aks) }).to_string().into(),
        format!("{:#}", json!(Vec::from_iter(events.iter().rev().map(as_gke)))).into(),
    ];
    let (tail, results) = (lines[lines.len() - 20..].join("\n"), |run: &Run| {
        json!([
            run.json()["items"],
            run.json()["auditLog"]["staleTokenUsers"],
            run.json()["auditLog"]["from"]
        ])
    });
    for (index, files) in saved
        .iter()
        .map(|file| vec![&file[..]])
        .chain([vec![tail.as_bytes(), log.as_bytes()]])
        .enumerate()
    {
        assert_eq!(results(&read(&files).exits(0)), results(&clean), "form {index}");
    }
    read(&[&saved[4]]).says("2 lines skipped");
    read(&[log.as_bytes(), b"I0101 the wrong log\n"]).exits(1).says("holds no audit event");
    read(&[&saved[2][..saved[2].len() / 3]]).exits(1).says("--audit-log");
    audit(&cluster, &ns, &["--audit-log=absent"]).exits(1).says("--audit-log absent");

    let piped = |flags: &[&str]| {
        cluster
            .cli_with_input(&[&["audit", "-n", &ns.name, "--audit-log=-"], flags].concat(), &log)
            .exits(0)
    };
    piped(&[]).says("deploy/1@127.0.0.1,+1").says("retire --on").says("old-client/3");
    assert!(!piped(&["-o=csv"]).says("deploy/1").stdout.contains('\u{202e}'));

    let template = lines.iter().find(|line| line.contains("backup/2")).unwrap();
    let flood = (0..3000).map(|n| {
        template
            .replace("backup/2", &format!("{n}{}", "x".repeat(1000)))
            .replace(r#""auditID":""#, &format!(r#""auditID":"{n}"#))
    });
    let flooded = callers(&read(&[Vec::from_iter(flood).join("\n").as_bytes()]), "auto");
    assert_eq!(
        (flooded.len(), &flooded[0], flooded[1].0.len()),
        (21, &("(others)".into(), 2980), 200)
    );
}
