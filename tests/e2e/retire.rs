use crate::support::*;

fn retire(cluster: &Cluster, ns: &Namespace<'_>, flags: &[&str]) -> Run {
    cluster.cli(&[&["retire", "-n", &ns.name], flags].concat())
}

fn disabled(cluster: &Cluster, ns: &Namespace<'_>) -> Vec<String> {
    let found = cluster.api.list(SECRETS, &ns.name, &format!("labelSelector={INVALID_SINCE}"));
    found.iter().map(|secret| name(secret).into()).collect()
}

#[test]
fn with_no_controller_it_disables_the_unused_spares_the_mounted_and_is_undone() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let [idle, ..] =
        ["idle", "mounted", "busy", "never-used"].map(|secret| ns.filled(secret, "default"));
    ns.await_next_second(&create_pod(&ns, "p", mounting("mounted")));
    controller.stop();
    for (secret, days) in [("idle", 100), ("mounted", 100), ("busy", 0)] {
        ns.patch(SECRETS, secret, labelled(json!({ LAST_USED: days_ago(days) })));
    }
    retire(&cluster, &ns, &["--unused-for=90d", "--yes"]).exits(0).says("No token needs that");
    retire(&cluster, &ns, &["--unused-for=1ms", "--dry-run"])
        .exits(0)
        .says("Pod/p")
        .says("disable now");
    retire(&cluster, &ns, &["--unused-for=1ms"]).exits(2).says("--yes");
    assert_eq!(disabled(&cluster, &ns), [""; 0]);

    retire(&cluster, &ns, &["--unused-for=1ms", "--yes"]).exits(0);
    assert_eq!(disabled(&cluster, &ns), ["idle"]);
    assert_eq!(label(&ns.get(SECRETS, "idle"), LAST_USED), Some(&*days_ago(100)));
    ns.wait_until_refused(&idle);
    track_since(&cluster.api, &days_ago(1000));
    retire(&cluster, &ns, &["--unused-for=1ms", "--yes"]).exits(0);
    retire(&cluster, &ns, &["mounted", "--yes"]).exits(0);
    assert_eq!(disabled(&cluster, &ns), ["idle", "mounted", "never-used"]);
    assert!(
        !cluster
            .cli(&["audit", "-n", &ns.name, "--fail-on=expiring"])
            .exits(0)
            .stdout
            .contains("--undo")
    );

    retire(&cluster, &ns, &["--undo", "-l", INVALID_SINCE, "--yes"]).exits(0).says("undone");
    assert_eq!(ns.working_token("idle", "default"), idle);
}

#[test]
fn a_date_is_kept_by_the_controller_or_else_by_due() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ["s", "sooner"].into_iter().for_each(|secret| drop(ns.filled(secret, "default")));
    retire(&cluster, &ns, &["--on=2020-01-01"]).exits(2).says("in the past");
    retire(&cluster, &ns, &["--on=tomorrow"]).exits(2).says("2030-01-31");
    retire(&cluster, &ns, &["sooner", "--on", &days_ago(-2), "--yes"]).exits(0);
    ns.wait_for_event("sooner", "Expiring", "");
    controller.stop();
    retire(&cluster, &ns, &["--on", &days_ago(-9), "--yes"]).exits(0).says("retire --due");
    let date = |secret| {
        text(&ns.get(SECRETS, secret)["metadata"]["annotations"][EXPIRES])[..10].to_owned()
    };
    assert_eq!([date("s"), date("sooner")], [days_ago(-9), days_ago(-2)]);

    ns.annotate("s", EXPIRES, days_ago(0));
    cluster.cli(&["audit", "-n", &ns.name]).exits(0).says("retire --due");
    retire(&cluster, &ns, &["--due", "--yes"]).exits(0);
    assert_eq!(disabled(&cluster, &ns), ["s"]);
    retire(&cluster, &ns, &["--undo", "--yes"]).exits(0).says("name it");
    assert_eq!((disabled(&cluster, &ns), date("sooner")), (vec!["s".into()], days_ago(-2)));
    retire(&cluster, &ns, &["s", "--on", &days_ago(-5), "--yes"]).exits(0);
    assert_eq!(disabled(&cluster, &ns), [""; 0]);
    retire(&cluster, &ns, &["--on", &days_ago(-5), "--undo", "--yes"]).exits(0);
    retire(&cluster, &ns, &["sooner", "--undo", "--yes"]).exits(0);
    cluster.cli(&["audit", "-n", &ns.name, "--only=permanent"]).says("2 permanent");
}

#[test]
fn it_deletes_only_after_a_week_in_which_nobody_tried_the_token() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let secrets = [("quiet", 8), ("recent", 7), ("tried", 8), ("raced", 8)];
    let [_, _, tried, raced] = secrets.map(|(secret, _)| ns.filled(secret, "default"));
    ns.filled("working", "default");
    controller.stop();
    for (secret, days) in secrets {
        ns.patch(SECRETS, secret, labelled(json!({ INVALID_SINCE: days_ago(days) })));
    }
    let attempt = |secret, token| {
        ns.wait_until_refused(token);
        ns.wait_for(SECRETS, secret, |found| label(found, LAST_USED).is_some());
    };
    attempt("tried", &tried);
    let item = cluster
        .cli(&["audit", "-n", &ns.name, "-o=json", "--fail-on=refused"])
        .exits(3)
        .item("tried");
    assert_eq!(item["refusedAttemptOn"], days_ago(0));
    retire(&cluster, &ns, &["--delete", "working", "--yes"]).exits(1).says("retire it first");

    let proxy = Proxy::start(&cluster);
    let held = proxy.on(|call| call.is("delete", "secrets") && call.name == "raced", Fault::Hold);
    let through = flag("kubeconfig", cluster.admin_kubeconfig_at(proxy.port));
    std::thread::scope(|scope| {
        let command = scope.spawn(|| retire(&cluster, &ns, &["--delete", "--yes", &through]));
        held.wait_for_hits(1);
        attempt("raced", &raced);
        drop(held);
        command.join().unwrap().exits(1).says("someone tried").says("since the plan");
    });
    assert_eq!(disabled(&cluster, &ns), ["raced", "recent", "tried"]);
    assert!(ns.has(SECRETS, "working"));
}
