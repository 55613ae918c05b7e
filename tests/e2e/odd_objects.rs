use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::*;

/// Stores a `managedFields` time that overflows on its way to UTC, as anyone who can patch may.
fn spoil_managed_fields(cluster: &Cluster, path: &str, time: &str) {
    let entry = json!({ "manager": "odd", "operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1", "fieldsV1": { "f:metadata": { "f:labels": { "f:x": {} } } } });
    let (_, mut object) = cluster.api.request("GET", path, &Value::Null);
    object["metadata"]["managedFields"] =
        json!([merged(entry, json!({ "apiVersion": object["apiVersion"] }))]);
    let stored = cluster.api.must(
        "PATCH",
        path,
        &json!({ "metadata": { "managedFields": object["metadata"]["managedFields"] } }),
    );
    assert!(text(&stored["metadata"]["managedFields"][0]["time"]).len() > 20, "{stored}");
}

#[test]
fn out_of_range_times_in_managed_fields_hinder_nothing() {
    let cluster = Cluster::new(Options::default());
    let controller = cluster.controller(&[]);
    let namespaces = [cluster.namespace(), cluster.namespace()];
    cluster.settle(&controller);
    controller.stop();
    track_since(&cluster.api, &days_ago(1000));
    for (ns, time) in
        namespaces.iter().zip(["9999-12-31T23:59:59-23:59", "0000-01-01T00:00:00+23:59"])
    {
        ns.account("a", &["s", "mounted"]);
        ["s", "mounted"].into_iter().for_each(|secret| drop(ns.secret(secret, "a")));
        create_pod(ns, "p", json!({ "imagePullSecrets": [{ "name": "mounted" }] }));
        create_idle_workloads(ns);
        ns.patch(CONFIG_MAPS, ROOT_CA, json!({ "data": null }));
        let objects = [
            (ACCOUNTS, "a"),
            (SECRETS, "s"),
            (CONFIG_MAPS, ROOT_CA),
            (PODS, "p"),
            (Kind("apps/v1", "deployments"), "idle"),
            (Kind("batch/v1", "cronjobs"), "idle"),
        ];
        objects.into_iter().for_each(|(kind, name)| {
            spoil_managed_fields(&cluster, &kind.path(&ns.name, name), time)
        });
        spoil_managed_fields(&cluster, &NAMESPACES.path("", &ns.name), time);
    }
    for path in [LEASES.path("kube-system", ACCOUNT), CONFIG_MAPS.path("kube-system", TRACKING)] {
        spoil_managed_fields(&cluster, &path, "9999-12-31T23:59:59-23:59");
    }

    let controller = cluster.controller(&QUICK_CLEANER);
    for ns in &namespaces {
        ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"]["ca.crt"].is_string());
        ns.wait_for(SECRETS, "s", |secret| {
            label(secret, INVALID_SINCE).is_some() && !data(secret, "token").is_empty()
        });
        assert_eq!(label(&ns.get(SECRETS, "mounted"), INVALID_SINCE), None);
    }
    assert_eq!(
        items(&cluster.cli(&["audit", "-A", "-o=json", "--rules=ours"]).exits(0).json()["items"])
            .len(),
        4
    );
    for ns in &namespaces {
        ns.delete(SECRETS, "s");
        ns.wait_for(ACCOUNTS, "a", |account| listed_secrets(account) == ["mounted"]);
    }
    assert_eq!(controller.metric("watch_errors_total"), 0.);
}

/// `spoil_text` turns this into bytes of the same length that are not UTF-8.
const SOUND: &str = "odd-é";
const SPOILT: &[u8] = b"odd-\xff\xfe";

fn spoil_text(cluster: &Cluster, path: &str) {
    let mut object = cluster.api.protobuf("GET", path, &Value::Null);
    while let Some(at) = object.windows(SOUND.len()).position(|text| text == SOUND.as_bytes()) {
        object[at..][..SPOILT.len()].copy_from_slice(SPOILT);
    }
    cluster.api.put_protobuf(path, object);
    assert!(is_spoilt(cluster, path), "{path}");
}

fn is_spoilt(cluster: &Cluster, path: &str) -> bool {
    cluster.api.protobuf("GET", path, &Value::Null).windows(SPOILT.len()).any(|text| text == SPOILT)
}

#[test]
fn text_that_is_not_utf8_hinders_nothing() {
    let cluster = Cluster::new(Options::default());
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    cluster.settle(&controller);
    controller.stop();
    track_since(&cluster.api, &days_ago(1000));
    ns.create(ACCOUNTS, merged(account("a", &["s", "mounted"]), annotated(json!({ "x": SOUND }))));
    ns.create(SECRETS, merged(token_secret("s", "a"), annotated(json!({ "x": SOUND }))));
    ns.secret("mounted", "a");
    ns.secret("stray", SOUND);
    ns.patch(
        CONFIG_MAPS,
        ROOT_CA,
        merged(json!({ "data": null }), annotated(json!({ "x": SOUND }))),
    );
    create_idle_workloads(&ns);
    let deployments = Kind("apps/v1", "deployments");
    let spec = json!({ "imagePullSecrets": [{ "name": SOUND }, { "name": "mounted" }] });
    ns.patch(deployments, "idle", json!({ "spec": { "template": { "spec": spec } } }));
    let lease =
        merged(annotated(json!({ "x": SOUND })), json!({ "spec": { "holderIdentity": SOUND } }));
    cluster.api.patch(LEASES, "kube-system", ACCOUNT, &lease);
    let paths = [
        ACCOUNTS.path(&ns.name, "a"),
        SECRETS.path(&ns.name, "s"),
        SECRETS.path(&ns.name, "stray"),
        CONFIG_MAPS.path(&ns.name, ROOT_CA),
        deployments.path(&ns.name, "idle"),
        LEASES.path("kube-system", ACCOUNT),
    ];
    paths.iter().for_each(|path| spoil_text(&cluster, path));

    let controller = cluster.controller(&QUICK_CLEANER);
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"]["ca.crt"].is_string());
    ns.wait_for_event("stray", "AccountMissing", "");
    ns.wait_for(SECRETS, "s", |secret| {
        label(secret, INVALID_SINCE).is_some() && !data(secret, "token").is_empty()
    });
    assert_eq!(label(&ns.get(SECRETS, "mounted"), INVALID_SINCE), None);
    cluster.cli(&["audit", "-A", "--rules=ours"]).exits(0);
    ns.delete(SECRETS, "mounted");
    ns.wait_for(ACCOUNTS, "a", |account| listed_secrets(account) == ["s"]);
    assert_eq!(ns.get(SECRETS, "s")["metadata"]["annotations"]["x"], "odd-\u{fffd}\u{fffd}");
    assert_eq!(controller.metric("watch_errors_total"), 0.);
}

#[test]
fn any_text_in_the_name_annotation_stays_text() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("a", &[]);
    let (missing, invalid) = (
        ["a?x=y", "a#", "A", "a\nb\u{1b}[2J", "é \"", "a "],
        ["a/token", "../a", "..", "%61", &"a".repeat(100_000)],
    );
    let cases = missing
        .map(|name| (name, "AccountMissing"))
        .into_iter()
        .chain(invalid.map(|name| (name, "AccountNameInvalid")));
    for (index, (account, reason)) in cases.enumerate() {
        let secret = format!("s{index}");
        ns.secret(&secret, account);
        ns.wait_for_event(&secret, reason, "");
        assert!(data(&ns.get(SECRETS, &secret), "token").is_empty(), "{account:?}");
    }
    let shown = cluster.cli(&["audit", "-n", &ns.name]).exits(0).stdout + &controller.output();
    assert!(!shown.contains('\u{1b}') && !shown.contains("\nb"));
}

#[test]
fn the_longest_names_and_the_largest_objects_work() {
    let cluster = Cluster::take();
    let (_controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let [secret, account] =
        ['s', 'a'].map(|letter| format!("{}.{}", letter.to_string().repeat(199), "x".repeat(53)));
    ns.secret(&secret, &account);
    ns.wait_for_event(&secret, "AccountMissing", &account);
    let references = Vec::from_iter((0..5000).map(|index| format!("other-{index}")));
    ns.account(&account, &Vec::from_iter(references.iter().chain([&secret]).map(String::as_str)));
    ns.working_token(&secret, &account);
    ns.delete(SECRETS, &secret);
    ns.wait_for(ACCOUNTS, &account, |found| listed_secrets(found) == references);

    // To the byte: one more would be refused.
    ns.filled("gauge-1", "default");
    let written: usize = ["token", "ca.crt", "namespace"]
        .map(|key| data(&ns.get(SECRETS, "gauge-1"), key).len())
        .iter()
        .sum();
    for (name, room) in [("exactly", written), ("crowded", written - 1)] {
        let large = merged(
            token_secret(name, "default"),
            annotated(json!({ "large": "\"".repeat(250 * 1024) })),
        );
        ns.create(SECRETS, with_data(large, &[("large", &"x".repeat(1024 * 1024 - room))]));
    }
    ns.working_token("exactly", "default");
    ns.wait_for_event("crowded", "TooLarge", "");
}

#[test]
fn finalizers_and_terminating_namespaces_cause_no_loop() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("a", &[]);
    ns.create(SECRETS, held(token_secret("held", "a")));
    ns.token("held");
    ns.filled("cleared", "default");
    cluster.settle(&controller);

    let audit = cluster.audit_from_now();
    ns.terminate();
    ns.delete(ACCOUNTS, "a");
    ns.wait_for(SECRETS, "held", |secret| secret["metadata"]["deletionTimestamp"].is_string());
    ns.patch(SECRETS, "cleared", json!({ "data": { "token": null } }));
    ns.token("cleared");
    cluster.settle(&controller);
    assert_eq!(audit.our_writes(&ns.name), ["delete secrets", "update secrets"]);
}

#[test]
fn thousands_of_failing_secrets_delay_no_other_namespace_and_flood_nothing() {
    const FAILING: usize = 2000;
    let cluster = Cluster::take();
    let (proxy, noisy, quiet) = (Proxy::start(&cluster), cluster.namespace(), cluster.namespace());
    noisy.account("a", &[]);
    for index in 0..FAILING {
        noisy.secret(&format!("denied-{index}"), "a");
        if index % 4 == 0 {
            noisy.create(
                SECRETS,
                merged(token_secret(&format!("frozen-{index}"), "a"), json!({ "immutable": true })),
            );
        }
    }
    let denied = proxy.on(
        |call| call.is("update", "secrets") && call.name.starts_with("denied"),
        Fault::Reply(403, "denied".into()),
    );
    let started = std::time::Instant::now();
    let controller = Controller::launch(&cluster, proxy.port, &[]).ready();
    controller.wait_for_metric("failing_keys", |failing| failing >= FAILING as f64);

    // Its turn comes after one of the others', not after all of them.
    let once = proxy.nth(
        1,
        |call| call.is("update", "secrets") && call.name == "s",
        Fault::Reply(500, "once".into()),
    );
    let before = denied.hits();
    quiet.filled("s", "default");
    assert!(once.hits() == 1 && denied.hits() - before < FAILING / 10);
    quiet.secret("waiting", "nobody");
    quiet.wait_for_event("waiting", "AccountMissing", "");

    let (requests, lines, events) = (
        denied.hits(),
        controller.output().lines().count(),
        cluster.api.list(EVENTS, &noisy.name, "").len(),
    );
    let seconds = started.elapsed().as_secs() as usize + 1;
    assert!(requests <= FAILING + 20 + 10 * seconds, "{requests} requests in {seconds}s");
    assert!(
        events <= 50 + 10 * seconds && lines <= 80 + 11 * seconds,
        "{events} Events and {lines} lines in {seconds}s"
    );
}

#[test]
fn the_metrics_port_bounds_slow_and_oversized_requests() {
    let cluster = Cluster::take();
    let controller = cluster.controller(&[]);
    let send = |request: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", controller.port)).unwrap();
        stream.set_read_timeout(Some(wait::PATIENCE)).unwrap();
        let _ = stream.write_all(request.as_bytes());
        stream
    };
    let reply = |mut stream: TcpStream| {
        let mut reply = String::new();
        let outcome = stream.read_to_string(&mut reply).map_err(|error| error.kind());
        assert!(
            matches!(outcome, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)),
            "it was never closed"
        );
        reply
    };
    let slow = Vec::from_iter((0..200).map(|_| send("GET /metrics HTTP/1.1\r\nX: ")));
    assert_eq!(controller.get("/livez"), (200, "ok".into()));
    assert!(
        !reply(send(&format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000))))
            .contains("200 OK")
    );
    assert!(
        reply(send("POST /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n")).contains("405")
    );
    slow.into_iter().for_each(|stream| assert!(!reply(stream).contains("200 OK")));
}
