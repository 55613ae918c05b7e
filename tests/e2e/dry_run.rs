use crate::support::*;

#[test]
fn a_dry_run_needs_no_key_counts_what_it_would_do_and_writes_nothing() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &["idle"]);
    ns.secret("empty", "a");
    ns.secret("waiting", "nobody");
    ns.create(SECRETS, with_data(token_secret("orphan", "nobody"), &[("token", "x")]));
    ns.create(SECRETS, with_data(token_secret("idle", "a"), &[("token", "x")]));
    track_since(&cluster.api, &days_ago(1000));

    let (audit, [kubeconfig, ..]) =
        (cluster.audit_from_now(), Controller::flags(&cluster, cluster.port));
    let controller =
        Controller::spawn(tools::product().args([&kubeconfig, "--dry-run"]).args(QUICK_CLEANER))
            .ready();
    for (action, name) in [
        ("create_account", "default"),
        ("publish_ca", ROOT_CA),
        ("issue_token", "empty"),
        ("delete_token", "orphan"),
        ("mark_token", "idle"),
    ] {
        controller.wait_for_log(&format!(
            "dry run: would write action={action} namespace={} name={name}",
            ns.name
        ));
        assert!(controller.metric(&format!(r#"dry_run_writes_total{{action="{action}""#)) >= 1.);
    }
    controller.wait_for_log("name=waiting reason=AccountMissing");
    assert_eq!([controller.metric("writes_total"), controller.metric("tokens")], [0., 4.]);
    assert!(!controller.output().contains("Deleted this"));
    controller.stop();
    assert!(
        audit.ours().iter().all(|request| !request.is_write() && request.resource() != "leases")
    );
}
