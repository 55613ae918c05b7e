use crate::support::{helm::*, prometheus::Prometheus, *};

fn rules(cluster: &Cluster) -> Value {
    cluster.api.get(RULES, "kube-system", ACCOUNT).unwrap()["spec"].take()
}

#[test]
fn every_alert_and_dashboard_query_has_series_and_real_faults_fire_alerts() {
    let cluster = Cluster::bare();
    create_monitoring_kinds(&cluster);
    let values = "--set=signingKey.existingSecret=keys,prometheusRule.enabled=true,prometheusRule.deletionSurge=3,grafanaDashboard.enabled=true";
    Helm::new(&cluster).deploy(&[values]);
    let (key, ca) =
        (cluster.new_file(&cluster.key.private), cluster.new_file(cluster.authority.pem()));
    let (proxy, controller) = cluster.proxied(&[&flag(KEY_FLAG, &key), &flag("root-ca-file", &ca)]);
    let (prometheus, ns) =
        (Prometheus::start(&cluster, &controller, rules(&cluster)), cluster.namespace());
    ns.filled("s", "default");
    prometheus.assert_rules_are_grounded();

    let dashboard = cluster.api.get(CONFIG_MAPS, "kube-system", ACCOUNT).unwrap();
    let dashboard: Value =
        serde_json::from_str(text(&dashboard["data"]["sa-controller-manager.json"])).unwrap();
    let queries = Vec::from_iter(
        items(&dashboard["panels"])
            .iter()
            .flat_map(|panel| items(&panel["targets"]))
            .map(|target| text(&target["expr"])),
    );
    assert!(queries.len() > 20);
    for query in queries {
        prometheus
            .wait_for_series(&query.replace("$job", ACCOUNT).replace("$__rate_interval", "1m"));
    }
    let leaving = cluster.namespace();
    (0..5).for_each(|index| drop(leaving.filled(&format!("s{index}"), "default")));
    leaving.terminate();
    cluster.settle(&controller);
    leaving.delete(ACCOUNTS, "default");
    prometheus.wait_for_series("sum(sa_controller_manager_tokens_deleted_total) == 5");
    prometheus.wait_until_firing(&[]);

    replace_file(&ca, Authority::generate().pem());
    prometheus.wait_until_firing(&["CAHeld"]);
    replace_file(&ca, cluster.authority.pem());
    prometheus.wait_until_firing(&[]);

    replace_file(&key, SigningKey::p256().private);
    replace_file(&ca, "half a file");
    ns.create(SECRETS, with_data(token_secret("junk", "default"), &[("token", "junk")]));
    ns.account("doomed", &[]);
    (0..5).for_each(|index| drop(ns.filled(&format!("doomed-{index}"), "doomed")));
    ns.delete(ACCOUNTS, "doomed");
    let _denied = proxy.on(
        |call| call.is("update", "secrets") && call.name == "stuck",
        Fault::Reply(403, "denied".into()),
    );
    ns.secret("stuck", "default");
    for _ in 0..4 {
        ns.patch(CONFIG_MAPS, ROOT_CA, json!({ "data": { "ca.crt": "theirs" } }));
        ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"]["ca.crt"] != "theirs");
    }
    prometheus.wait_until_firing(&[
        "DeadTokens",
        "DeletionSurge",
        "KeyUntrusted",
        "ReloadFailing",
        "WorkStuck",
        "WriteFight",
    ]);

    // The fight ends, and a Prometheus with no earlier scrapes sees the counter that it left.
    replace_file(&ca, cluster.authority.pem() + &Authority::generate().pem());
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"]["ca.crt"] != cluster.authority.pem());
    let after_a_gap = Prometheus::start(&cluster, &controller, rules(&cluster));
    after_a_gap.wait_until_firing(&["DeadTokens", "KeyUntrusted", "WorkStuck"]);

    drop(controller);
    prometheus.wait_for_series(
        r#"ALERTS{alertname="SAControllerManagerNoLeader", namespace="kube-system"}"#,
    );
}

#[test]
fn the_observe_values_give_a_read_only_pod_with_alerts_that_have_series() {
    let cluster = Cluster::bare();
    create_monitoring_kinds(&cluster);
    let (_stock, ns) = (stock::start(&cluster, &[]), cluster.namespace());
    cluster.api.wait_for(CONFIG_MAPS, "kube-system", ROOT_CA, |_| true);
    track_since(&cluster.api, &days_ago(1000));
    ns.account("a", &[]);
    ns.create(SECRETS, with_data(token_secret("junk", "a"), &[("token", "junk")]));
    let pod = Helm::new(&cluster)
        .deploy(&["--values=values-observe.yaml", "--set=prometheusRule.enabled=true"]);
    assert!(!cluster.allows(&json!({ "verb": "update", "resource": "secrets" })));

    let mut container = Container::of(&cluster, &pod);
    let controller = container.start();
    let prometheus = Prometheus::start(&cluster, &controller, rules(&cluster));
    prometheus.assert_rules_are_grounded();
    prometheus.wait_until_firing(&["DeadTokens"]);
}

#[test]
fn metrics_have_upstreams_names_name_no_object_and_are_all_documented() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.filled("s", "default");
    ns.secret("waiting", "nobody");
    ns.wait_for_event("waiting", "AccountMissing", "");
    cluster.settle(&controller);
    for series in [
        r#"workqueue_adds_total{name="serviceaccount""#,
        r#"workqueue_queue_duration_seconds_count{name="serviceaccount_tokens_secret""#,
        r#"workqueue_work_duration_seconds_bucket{name="root_ca_cert_publisher",le="10""#,
        r#"rest_client_requests_total{code="201""#,
        r#"rest_client_request_duration_seconds_count{verb="PUT""#,
        r#"leader_election_master_status{name="sa-controller-manager""#,
        r#"root_ca_cert_publisher_sync_total{code="200""#,
        r#"root_ca_cert_publisher_sync_duration_seconds_bucket{le="16.384""#,
        "process_resident_memory_bytes",
        "tokens_issued_total",
    ] {
        assert!(controller.metric(series) > 0., "{series}");
    }
    let (scrape, manual) = (
        controller.get("/metrics").1,
        std::fs::read_to_string(tools::repository().join("docs/monitoring.md")).unwrap(),
    );
    assert!(!scrape.contains(&ns.name) && !scrape.contains("nobody"));
    for family in scrape
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE sa_controller_manager_")?.split(' ').next())
    {
        assert!(manual.contains(&format!("`{family}`")), "{family} is not documented");
    }
    assert_eq!(
        controller.get("/healthz?verbose").1,
        "[+]ping ok\n[+]leaderElection ok\nhealthz check passed\n"
    );
}

#[test]
fn the_managed_values_renew_a_token_that_prometheus_scrapes_with_and_alert_in_good_time() {
    let cluster = Cluster::bare();
    create_monitoring_kinds(&cluster);
    let (_stock, ns) = (stock::start(&cluster, &[]), cluster.namespace());
    cluster.api.wait_for(CONFIG_MAPS, "kube-system", ROOT_CA, |_| true);
    let helm = Helm::new(&cluster);
    let pod = helm.deploy(&["--values=values-managed.yaml", "--set=prometheusRule.enabled=true"]);
    for (verb, resource) in [("delete", "secrets"), ("update", "serviceaccounts"), ("list", "pods")]
    {
        assert!(!cluster.allows(&json!({ "verb": verb, "resource": resource })));
    }
    let mut container = Container::of(&cluster, &pod);
    let controller = container.start().leading();
    let checks = run(&mut Container::of(&cluster, &helm.test_pod()).command, "").exits(0).stdout;
    assert!(!checks.contains("warn"), "{checks}");

    ns.account("prometheus", &[]);
    let reader = binding(
        "scraper",
        "ClusterRole/system:monitoring",
        account_subject(&ns.name, "prometheus"),
    );
    cluster.api.create(CLUSTER_ROLE_BINDINGS, "", &reader);
    ns.filled("permanent", "prometheus");
    ns.create(SECRETS, renewing(token_secret("s", "prometheus"), "1h"));
    let token = ns.renewed("s", "");
    let scraper = Prometheus::scraping_api_server(&cluster, &cluster.new_file(&token));
    scraper.wait_for_series("apiserver_request_total");

    let prometheus = Prometheus::start(&cluster, &controller, rules(&cluster));
    prometheus.assert_rules_are_grounded();
    for series in [
        "3000 < sa_controller_manager_renewal_earliest_expiry_seconds <= 3600",
        r#"sa_controller_manager_tokens_by_lifespan{lifespan="permanent"} == 1"#,
        r#"sa_controller_manager_tokens_by_lifespan{lifespan="renewing"} == 1"#,
        r#"sum(sa_controller_manager_tokens{health="Valid"}) == 2"#,
    ] {
        prometheus.wait_for_series(series);
    }
    prometheus.wait_until_firing(&[]);

    ns.annotate("permanent", EXPIRES, days_ago(-3));
    cluster.forbid_token_requests();
    cluster.age(&ns, "s", 2000);
    prometheus.wait_until_firing(&["RenewalOverdue", "TokensExpiring", "WorkStuck"]);
    ns.working_token("s", "prometheus");
}
