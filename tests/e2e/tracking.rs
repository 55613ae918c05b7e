use crate::support::*;

fn since(cluster: &Cluster, condition: impl Fn(&str) -> bool) -> Value {
    cluster.api.wait_for(CONFIG_MAPS, "kube-system", TRACKING, |found| {
        condition(text(&found["data"]["since"]))
    })
}

fn is_today(date: &str) -> bool {
    // Yesterday too, in case midnight has just passed.
    date == days_ago(0) || date == days_ago(1)
}

/// The API server used its one creation for the half hour when it started.
#[test]
fn it_is_recreated_at_once_while_the_api_server_will_not() {
    let cluster = Cluster::take();
    since(&cluster, is_today);
    cluster.api.delete(CONFIG_MAPS, "kube-system", TRACKING);
    let _controller = cluster.controller(&[]);
    for _ in 0..2 {
        assert_eq!(
            since(&cluster, is_today)["metadata"]["managedFields"][0]["manager"],
            "sa-controller-manager"
        );
        cluster.api.delete(CONFIG_MAPS, "kube-system", TRACKING);
    }
    since(&cluster, is_today);
}

#[test]
fn a_valid_date_stands_and_an_unreadable_one_is_set_once_whoever_is_first() {
    let cluster = Cluster::take();
    let controller = cluster.controller(&[]);
    for date in ["1999-12-31", "2999-01-01"] {
        track_since(&cluster.api, date);
        cluster.settle(&controller);
        since(&cluster, |found| found == date);
    }
    for data in [
        json!({ "since": "2020-01-01T00:00:00Z", "other": "kept" }),
        json!({ "since": null }),
        Value::Null,
    ] {
        cluster.api.patch(CONFIG_MAPS, "kube-system", TRACKING, &json!({ "data": data }));
        let repaired = since(&cluster, is_today);
        assert_eq!(repaired["data"]["other"].is_string(), !data.is_null());
        cluster.settle(&controller);
        assert_eq!(since(&cluster, |_| true), repaired);
    }
}

#[test]
fn losing_the_race_to_create_it_changes_nothing() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&[]);
    cluster.settle(&controller);
    let creation = proxy.each("create", "configmaps", Fault::Hold);
    cluster.api.delete(CONFIG_MAPS, "kube-system", TRACKING);
    creation.wait_for_hits(1);
    let theirs = cluster.api.create(
        CONFIG_MAPS,
        "kube-system",
        &merged(named(TRACKING), json!({ "data": { "since": "2020-01-01" } })),
    );
    drop(creation);
    cluster.settle(&controller);
    assert_eq!(since(&cluster, |_| true), theirs);
    assert_eq!(controller.metric(r#"workqueue_retries_total{name="legacy_token_tracking"#), 0.);
}

/// The API server repairs it too quickly to lose a fair race, so ours is shown a stale reading.
#[test]
fn a_repair_of_a_version_that_is_gone_changes_nothing() {
    let cluster = Cluster::take();
    let (proxy, controller) = cluster.proxied(&[]);
    let stale = since(&cluster, is_today);
    let is_read = |call: &Call| call.verb == "get" && call.name == TRACKING;
    cluster.settle(&controller);
    let _reading = proxy.nth(1, is_read, cluster.tracking_reply("junk".into()));
    let repair = proxy.each("update", "configmaps", Fault::None);
    cluster.api.delete(CONFIG_MAPS, "kube-system", TRACKING);
    repair.wait_for_hits(1);
    assert_ne!(uid(&since(&cluster, is_today)), uid(&stale));
}
