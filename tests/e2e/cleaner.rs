use crate::support::*;

fn is_marked(secret: &Value) -> bool {
    label(secret, INVALID_SINCE).is_some_and(|date| *date >= *days_ago(1) && date.starts_with('2'))
}

/// Every place where a Pod can name a Secret.
fn references(secret: &str) -> Vec<Value> {
    let name = json!({ "name": secret });
    let in_containers = |list: &str| {
        let variable = json!({ "name": "V", "valueFrom": { "secretKeyRef": { "name": secret, "key": "token", "optional": true } } });
        [json!({ "envFrom": [{ "secretRef": name }] }), json!({ "env": [variable] })].map(
            |usage| json!({ list: [merged(json!({ "name": "user", "image": "none" }), usage)] }),
        )
    };
    let volumes = [
        json!({ "secret": { "secretName": secret } }),
        json!({ "projected": { "sources": [{ "configMap": { "name": "c" } }, { "secret": name }] } }),
        json!({ "azureFile": { "secretName": secret, "shareName": "s" } }),
        json!({ "csi": { "driver": "d", "nodePublishSecretRef": name } }),
        json!({ "cephfs": { "monitors": ["m"], "secretRef": name } }),
        json!({ "cinder": { "volumeID": "v", "secretRef": name } }),
        json!({ "flexVolume": { "driver": "d", "secretRef": name } }),
        json!({ "iscsi": { "targetPortal": "p", "iqn": "iqn.2001-04.com.example:s", "lun": 0, "secretRef": name } }),
        json!({ "rbd": { "monitors": ["m"], "image": "i", "secretRef": name } }),
        json!({ "scaleIO": { "gateway": "g", "system": "s", "volumeName": "v", "secretRef": name } }),
        json!({ "storageos": { "volumeName": "v", "secretRef": name } }),
    ];
    let volumes =
        volumes.map(|source| json!({ "volumes": [merged(json!({ "name": "v" }), source)] }));
    let containers =
        ["containers", "initContainers", "ephemeralContainers"].into_iter().flat_map(in_containers);
    containers.chain(volumes).chain([json!({ "imagePullSecrets": [name] })]).collect()
}

#[test]
fn labels_and_ownership_decide_what_is_marked_deleted_or_left() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    let (old, recent) = (days_ago(400), days_ago(-2));
    let dated = |used: Option<&str>, marked: Option<&str>| {
        let labels = [(LAST_USED, used), (INVALID_SINCE, marked)]
            .into_iter()
            .filter_map(|(name, date)| Some((name, date?)));
        labelled(Value::from_iter(labels))
    };
    let due = || dated(Some(&old), Some(&old));
    let cases = [
        ("never-used", dated(None, None), "marked"),
        ("never-used-junk-mark", dated(None, Some("junk")), "marked"),
        ("never-used-empty-mark", dated(None, Some("")), "marked"),
        ("never-used-recent-mark", dated(None, Some(&recent)), "left"),
        ("never-used-old-mark", dated(None, Some(&old)), "deleted"),
        ("idle", dated(Some(&old), None), "marked"),
        ("idle-recent-mark", dated(Some(&old), Some(&recent)), "left"),
        ("idle-old-mark", due(), "deleted"),
        ("in-use", dated(Some(&recent), None), "left"),
        ("tried-since-its-mark", dated(Some(&recent), Some(&old)), "left"),
        ("junk-use", dated(Some("2020-1-1"), None), "left"),
        ("empty-use", dated(Some(""), None), "left"),
        ("kept", merged(due(), annotated(json!({ KEEP: "true" }))), "left"),
        ("opaque", merged(due(), json!({ "type": "Opaque" })), "left"),
        (
            "nameless",
            merged(
                due(),
                json!({ "type": "Opaque", "metadata": { "annotations": { ACCOUNT_NAME: "" } } }),
            ),
            "left",
        ),
        ("other-uid", bound_to(due(), "1"), "left"),
        ("no-account", merged(due(), annotated(json!({ ACCOUNT_NAME: "nobody" }))), "left"),
        ("manual", merged(due(), annotated(json!({ ACCOUNT_NAME: "unlisting" }))), "left"),
        ("terminating", held(dated(None, None)), "left"),
    ];
    ns.account("a", &Vec::from_iter(cases.iter().map(|case| case.0)));
    ns.account("unlisting", &[]);
    for (secret, extra, _) in cases.iter().rev() {
        ns.create(SECRETS, merged(token_secret(secret, "a"), extra.clone()));
    }
    ns.delete(SECRETS, "terminating");
    let before = cases.each_ref().map(|(secret, ..)| ns.get(SECRETS, secret));
    track_since(&cluster.api, &days_ago(1000));

    // Alone, so that the token controller deletes none of the orphans.
    let controller = cluster.controller(
        &[&QUICK_CLEANER[..], &["--controllers=legacy-service-account-token-cleaner"]].concat(),
    );
    controller.wait_for_metric("tokens_marked_total", |marked| marked == 4.);
    controller.wait_for_metric(r#"tokens_deleted_total{reason="Unused""#, |deleted| deleted == 2.);
    controller.wait_for_metric("cleaner_overdue_seconds", |overdue| overdue == 0.);
    for ((secret, _, expected), before) in cases.iter().zip(before) {
        let fate = match cluster.api.get(SECRETS, &ns.name, secret) {
            None => "deleted",
            Some(after) if after == before => "left",
            Some(after) if is_marked(&after) => "marked",
            Some(_) => "changed",
        };
        assert_eq!(fate, *expected, "{secret}");
    }
    ns.wait_for_event("idle", "Unused", "To keep it");
    ns.wait_for_event("idle-old-mark", "Unused", "Deleted");
}

#[test]
fn nothing_is_touched_until_use_has_been_tracked_and_the_secret_has_existed_for_a_period() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.abandoned("s");
    // The API server would repair an unreadable date at once, so the proxy supplies those.
    let proxy = Proxy::start(&cluster);
    let absent = json!({ "kind": "Status", "reason": "NotFound", "details": { "kind": "configmaps", "name": TRACKING } });
    let with = |since: Value| cluster.tracking_reply(since);
    let flags =
        [&QUICK_CLEANER[..], &["--controllers=*,-legacy-token-tracking-controller"]].concat();
    ns.await_next_second(&ns.get(SECRETS, "s"));
    for fault in [
        Fault::Reply(404, absent.to_string()),
        with(Value::Null),
        with("junk".into()),
        with(days_ago(-1).into()),
    ] {
        let _rule = proxy.on(|call| call.name == TRACKING, fault);
        let controller = cluster.replica(proxy.port, &flags);
        cluster.await_cleaner_pass(&controller);
        controller.stop();
    }

    track_since(&cluster.api, &days_ago(1000));
    let controller = cluster
        .controller(&[&flags[..], &["--legacy-service-account-token-clean-up-period=1h"]].concat());
    cluster.await_cleaner_pass(&controller);
    assert_eq!(controller.metric(r#"tokens_due{action="delete""#), 1.);
    controller.stop();
    assert!(ns.has(SECRETS, "s"));

    let _controller = cluster.controller(&flags);
    ns.wait_until_gone(SECRETS, "s");
}

#[test]
fn any_reference_from_a_pod_or_a_workload_template_protects_a_token() {
    let cluster = Cluster::take();
    let (ns, elsewhere) = (cluster.namespace(), cluster.namespace());
    let controller = cluster.controller(&QUICK_CLEANER);
    let mut protected = Vec::from(create_idle_workloads(&ns).map(String::from));
    for index in 0..references("").len() {
        let secret = format!("pod-{index}");
        let spec = references(&secret).swap_remove(index);
        if spec["ephemeralContainers"].is_array() {
            create_pod(&ns, &secret, json!({}));
            ns.patch(PODS, &format!("{secret}/ephemeralcontainers"), json!({ "spec": spec }));
        } else {
            create_pod(&ns, &secret, spec);
        }
        protected.push(secret);
    }
    ns.patch(PODS, "pod-0/status", json!({ "status": { "phase": "Succeeded" } }));
    protected.iter().for_each(|secret| ns.abandoned(secret));
    ns.abandoned("unprotected");
    create_pod(&ns, "runs-as-its-account", json!({ "serviceAccountName": "unprotected" }));
    create_pod(&elsewhere, "namesake", references("unprotected").remove(0));

    track_since(&cluster.api, &days_ago(1000));
    ns.wait_until_gone(SECRETS, "unprotected");
    cluster.await_cleaner_pass(&controller);
    let lost = Vec::from_iter(protected.iter().filter(|secret| !ns.has(SECRETS, secret)));
    assert!(lost.is_empty(), "{lost:?}");
}

#[test]
fn a_token_is_marked_refused_revived_marked_again_and_deleted() {
    let cluster = Cluster::take();
    let (_controller, ns) = (cluster.controller(&QUICK_CLEANER), cluster.namespace());
    ns.account("a", &["s"]);
    let token = ns.filled("s", "a");
    track_since(&cluster.api, &days_ago(1000));
    ns.wait_for(SECRETS, "s", is_marked);
    ns.wait_until_refused(&token);
    ns.wait_for(SECRETS, "s", |secret| label(secret, LAST_USED).is_some());

    ns.patch(SECRETS, "s", labelled(json!({ INVALID_SINCE: null })));
    assert_eq!(ns.working_token("s", "a"), token);
    ns.patch(SECRETS, "s", labelled(json!({ LAST_USED: days_ago(400) })));
    ns.wait_for(SECRETS, "s", is_marked);
    ns.patch(SECRETS, "s", labelled(json!({ INVALID_SINCE: days_ago(400) })));
    ns.wait_until_gone(SECRETS, "s");
    ns.wait_for(ACCOUNTS, "a", |account| listed_secrets(account).is_empty());
}

#[test]
fn a_failed_pass_keeps_the_token_and_is_retried_long_before_the_next() {
    let cluster = Cluster::take();
    let (proxy, ns) = (Proxy::start(&cluster), cluster.namespace());
    ns.abandoned("s");
    ns.await_next_second(&ns.get(SECRETS, "s"));
    track_since(&cluster.api, &days_ago(1000));
    let failing = |verb, resource| proxy.each(verb, resource, Fault::Reply(500, "broken".into()));
    let faults =
        [failing("get", "configmaps"), failing("list", "pods"), failing("delete", "secrets")];
    let controller =
        cluster.replica(proxy.port, &["--legacy-service-account-token-clean-up-period=1ms"]);
    for fault in faults {
        fault.wait_for_hits(2);
        assert!(ns.has(SECRETS, "s"));
        assert_eq!(controller.metric("cleaner_last_success_timestamp_seconds"), 0.);
    }
    ns.wait_until_gone(SECRETS, "s");
    controller.wait_for_metric("cleaner_last_success_timestamp_seconds", |time| time > 0.);
}

#[test]
fn a_pod_on_the_last_page_of_a_long_list_protects_its_token() {
    let cluster = Cluster::new(Options::default());
    let ns = cluster.namespace();
    ["used", "unused"].into_iter().for_each(|secret| ns.abandoned(secret));
    ns.account("default", &[]);
    for index in 0..1001 {
        let secret = if index == 1000 { "used" } else { "other" };
        ns.create(
            PODS,
            pod(&format!("p{index:04}"), json!({ "imagePullSecrets": [{ "name": secret }] })),
        );
    }
    track_since(&cluster.api, &days_ago(1000));
    let controller = cluster.controller(&QUICK_CLEANER);
    ns.wait_until_gone(SECRETS, "unused");
    cluster.await_cleaner_pass(&controller);
    assert!(ns.has(SECRETS, "used"));
}
