use crate::support::*;

/// Runs `check` with the flags and identity that the controllers would have.
fn check(cluster: &Cluster, flags: &[&str]) -> Run {
    run(
        tools::product().arg("check").args(Controller::flags(cluster, cluster.port)).args(flags),
        "",
    )
}

#[track_caller]
fn assert_statuses(cluster: &Cluster, flags: &[&str], code: i32, expected: [&str; 6]) -> Run {
    let run = check(cluster, &[flags, &["-o=json"]].concat()).exits(code);
    let report = run.json();
    assert_eq!(
        Vec::from_iter(items(&report["checks"]).iter().map(|check| text(&check["status"])))[..6],
        expected,
        "{}",
        run.stdout
    );
    assert!(items(&report["checks"]).iter().all(
        |check| check["fix"].is_string() == ["warn", "fail"].contains(&text(&check["status"]))
    ));
    assert_eq!(report["passed"], code == 0);
    run
}

#[test]
fn each_fault_fails_its_own_check_and_nothing_is_changed() {
    let cluster = Cluster::take();
    let controller = cluster.controller(&[]);
    cluster.settle(&controller);
    let text = check(&cluster, &[]).exits(0).stdout;
    assert!(
        text.lines().count() == 8 && text.lines().all(|line| line.starts_with("pass ")),
        "{text}"
    );
    controller.stop();
    let audit = cluster.audit_from_now();
    check(&cluster, &[]).exits(0).says("nobody holds the Lease");

    let other_ca = Authority::generate().pem();
    let ca_flag = |ca: &str| flag("root-ca-file", cluster.new_file(ca));
    assert_statuses(
        &cluster,
        &[&cluster.key_flag(&SigningKey::p256())],
        3,
        ["pass", "pass", "fail", "pass", "pass", "pass"],
    );
    assert_statuses(
        &cluster,
        &[&ca_flag(&other_ca)],
        3,
        ["pass", "pass", "pass", "fail", "fail", "pass"],
    );
    assert_statuses(
        &cluster,
        &[&ca_flag(&(other_ca + &cluster.authority.pem()))],
        3,
        ["pass", "pass", "pass", "pass", "fail", "pass"],
    );
    assert_statuses(
        &cluster,
        &[&ca_flag(&cluster.authority.pem().replace('\n', "\r\n"))],
        0,
        ["pass"; 6],
    );
    assert_statuses(
        &cluster,
        &["--leader-elect-resource-name=other"],
        3,
        ["pass", "fail", "pass", "pass", "pass", "pass"],
    )
    .says("update leases.coordination.k8s.io/other in kube-system");
    assert_statuses(
        &cluster,
        &[&flag("kubeconfig", cluster.admin_kubeconfig()), "--as=nobody"],
        3,
        ["pass", "fail", "warn", "pass", "skipped", "skipped"],
    );
    let nowhere = cluster.kubeconfig(sa_testkit::process::free_port(), json!({}));
    assert_statuses(
        &cluster,
        &[&flag("kubeconfig", nowhere)],
        3,
        ["fail", "skipped", "skipped", "skipped", "skipped", "skipped"],
    );

    check(&cluster, &[&flag(KEY_FLAG, "/nonexistent")]).exits(1);
    check(&cluster, &["--output=xml"]).exits(2);
    assert!(
        audit
            .ours()
            .iter()
            .all(|request| !request.is_write() || request.resource().ends_with("reviews"))
    );
}

#[test]
fn the_stock_controllers_are_noticed_by_their_writes_and_by_their_pods_flags() {
    let cluster = Cluster::new(Options::default());
    let stock = stock::start(&cluster, &[]);
    let ns = cluster.namespace();
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    for kind_and_name in [(ACCOUNTS, "default"), (CONFIG_MAPS, ROOT_CA)] {
        cluster.api.wait_for(kind_and_name.0, "kube-system", kind_and_name.1, |_| true);
    }
    drop(stock);
    let with = |status| ["pass", "pass", "pass", "pass", "pass", status];
    assert_statuses(&cluster, &[], 0, with("warn")).says("wrote the newest root CA");

    let off = "--controllers=*,bootstrapsigner,tokencleaner,-serviceaccount-controller,-serviceaccount-token-controller,\
               -legacy-serviceaccount-token-cleaner-controller,-root-ca-certificate-publisher-controller";
    let key = "--service-account-private-key-file=/etc/kubernetes/pki/sa.key";
    let cases = [
        (
            vec!["--controllers=*,bootstrapsigner,tokencleaner", key],
            "warn",
            "still runs serviceaccount-controller, serviceaccount-token",
        ),
        (vec![off, key], "warn", "still runs serviceaccount-token-controller\""),
        (vec![off], "pass", "switch them off"),
    ];
    for (flags, status, message) in cases {
        with_stock_pod(&cluster, &flags, || {
            assert_statuses(&cluster, &[], 0, with(status)).says(message)
        });
    }
}

fn with_stock_pod(cluster: &Cluster, flags: &[&str], check: impl FnOnce() -> Run) {
    let container = json!({ "containers": [{ "name": "main", "image": "none", "command": ["kube-controller-manager"], "args": flags }] });
    create_pod(&cluster.existing("kube-system"), "kcm", container);
    cluster.api.patch(
        PODS,
        "kube-system",
        "kcm",
        &labelled(json!({ "component": "kube-controller-manager" })),
    );
    check();
    cluster.api.delete(PODS, "kube-system", "kcm");
}

#[test]
fn a_cut_over_that_leaves_something_off_or_out_of_step_is_no_clean_pass() {
    let cluster = Cluster::new(Options::default());
    cluster.settle(&cluster.controller(&[]));
    let status = |ours: &str, name: &str| {
        let run = check(&cluster, &[ours, "-o=json"]);
        let found =
            items(&run.json()["checks"]).iter().find(|check| check["name"] == name).cloned();
        (found.unwrap()["status"].take(), run)
    };
    let period = |period| format!("--legacy-service-account-token-clean-up-period={period}");
    let cases = [
        (
            "--controllers=bootstrapsigner,-serviceaccount",
            "-v=0",
            "stock-controllers",
            "fail",
            "all its other",
        ),
        (
            "--controllers=*,-serviceaccount",
            "--controllers=*,-serviceaccount",
            "stock-controllers",
            "warn",
            "neither",
        ),
        (&period("17520h"), "-v=0", "clean-up-period", "warn", "17520h"),
        ("-v=0", &period("720h"), "clean-up-period", "warn", "8760h"),
        (&period("6h"), &period("6h"), "clean-up-period", "warn", "under a day"),
        (&period("43200m"), &period("720h"), "clean-up-period", "pass", "30 days"),
    ];
    for (theirs, ours, name, expected, message) in cases {
        with_stock_pod(&cluster, &[theirs], || {
            let (found, run) = status(ours, name);
            assert_eq!(found, expected, "{theirs} {ours}");
            run.exits(if expected == "fail" { 3 } else { 0 }).says(message)
        });
    }
}

#[test]
fn a_check_that_could_not_run_is_no_pass() {
    let cluster = Cluster::take();
    let proxy = Proxy::start(&cluster);
    let _failing = proxy.on(
        |call| call.is("create", "selfsubjectaccessreviews"),
        Fault::Reply(500, "unwell".into()),
    );
    let kubeconfig = flag("kubeconfig", cluster.admin_kubeconfig_at(proxy.port));
    let run = cluster
        .cli(&["check", "-o=json", "--controllers=serviceaccount", &kubeconfig])
        .exits(1)
        .says("could not run");
    assert_eq!(run.json()["passed"], false);
}
