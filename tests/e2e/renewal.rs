use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

const ALWAYS_IN_USE: Option<&str> = Some("9999-12-31");

/// Runs `change` while a client keeps reading the Secret and using its token.
fn with_a_reader(
    cluster: &Cluster,
    ns: &Namespace<'_>,
    secret: &str,
    change: impl FnOnce() + Send,
) {
    let has_read = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let change = scope.spawn(|| {
            wait::until("the reader to start", || has_read.load(Ordering::Relaxed));
            change();
        });
        wait::within(std::time::Duration::MAX, "the change", || {
            let is_last = change.is_finished();
            // The API server may be restarting.
            let (code, stored) =
                cluster.api.request("GET", &SECRETS.path(&ns.name, secret), &Value::Null);
            if code == 200 {
                assert_ne!(
                    cluster
                        .api
                        .with_token(&data(&stored, "token"))
                        .request("GET", "/api", &Value::Null)
                        .0,
                    401
                );
                has_read.store(true, Ordering::Relaxed);
            }
            is_last.then_some(())
        });
    });
}

#[test]
fn beside_the_stock_controllers_a_reader_is_never_refused_whether_or_not_the_lifetime_is_capped() {
    for (cap, granted) in
        [(None, 86_400), (Some("--service-account-max-token-expiration=1h".to_owned()), 3600)]
    {
        let mut cluster =
            Cluster::new(Options { flags: cap.into_iter().collect(), ..Options::default() });
        let _stock = stock::start(&cluster, &[]);
        let (leader, ns) = (cluster.controller(&[MANAGED]), cluster.namespace());
        ns.account("a", &[]);
        let permanent = ns.filled("s", "a");
        ns.annotate("s", LIFETIME, "24h");
        let first = ns.renewed("s", "");
        assert_eq!(life(&first), Some(granted));
        assert_eq!(
            segment(&first, 1)["kubernetes.io"]["secret"]["uid"],
            uid(&ns.get(SECRETS, "s"))
        );
        ns.wait_until_refused(&permanent);

        let standby = cluster.replica(cluster.port, &[MANAGED]);
        with_a_reader(&cluster, &ns, "s", || {
            let young = cluster.age(&ns, "s", granted * 3 / 10);
            let audit = cluster.audit_from_now();
            leader.stop();
            wait::until("the standby to lead", || standby.is_leading());
            ns.create(SECRETS, renewing(token_secret("canary", "a"), "1h"));
            ns.renewed("canary", "");
            standby.wait_until_idle();
            assert!(audit.ours().iter().all(|entry| !entry.is_write() || entry.name() != "s"));
            assert_eq!(ns.token("s"), young);

            // No change announces this one: it falls due while it is being watched.
            let old = cluster.age(&ns, "s", granted / 5 - 5);
            ns.renewed("s", &old);
            assert!(cluster.api.identity(&old).is_some());
        });

        let (name, old_key, new_key) = (ns.name.clone(), cluster.key.clone(), SigningKey::rsa());
        cluster.key = new_key.clone();
        let ns = cluster.existing(&name);
        let restart_trusting = |others: &[SigningKey]| {
            cluster.stop_api_server();
            std::fs::write(cluster.path("sa.key"), &new_key.private).unwrap();
            cluster.trust(others);
            cluster.start_api_server();
        };
        with_a_reader(&cluster, &ns, "s", || {
            restart_trusting(&[old_key]);
            let key = format!("--key-id={}", key_id(&first));
            cluster.await_renewals(2);
            cluster
                .cli(&["reissue", "-n", &name, &key, "--yes", "--timeout=60s"])
                .exits(0)
                .says("renew now");
            restart_trusting(&[]);
        });
        let last = ns.working_token("s", "a");
        ns.delete(SECRETS, "s");
        ns.wait_until_refused(&last);
    }
}

#[test]
fn a_token_that_no_longer_works_is_renewed_at_once() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("a", &[]);
    ns.create(SECRETS, renewing(token_secret("s", "a"), "1h"));
    let mut token = ns.renewed("s", "");
    let elsewhere =
        json!({ "audiences": ["other"], "boundObjectRef": { "kind": "Secret", "name": "s" } });
    for edit in [
        String::new(),
        "junk".into(),
        forged(&token),
        cluster.api.request_token(&ns.name, "a", &elsewhere),
    ] {
        ns.patch(SECRETS, "s", with_data(json!({}), &[("token", &edit)]));
        token = ns.working_token("s", "a");
    }

    let backup = backup_of(&ns.get(SECRETS, "s"));
    ns.delete(SECRETS, "s");
    ns.create(SECRETS, backup.clone());
    token = ns.renewed("s", &token);
    ns.delete(ACCOUNTS, "a");
    ns.wait_until_gone(SECRETS, "s");
    ns.create(SECRETS, backup);
    ns.wait_for_event("s", "AccountMissing", "");
    ns.account("a", &[]);
    assert_eq!(life(&ns.working_token("s", "a")), Some(3600));
    assert_ne!(ns.token("s"), token);
    controller.wait_until_idle();
}

#[test]
fn a_dropped_key_or_another_issuer_has_every_token_renewed() {
    let mut cluster = Cluster::new(Options::default());
    // The controllers' own token would die as well.
    let identity = flag("kubeconfig", cluster.admin_kubeconfig());
    let _controller = cluster.controller(&[MANAGED, &identity]);
    let name = cluster.namespace().name;
    let secrets = ["s0", "s1", "s2"];
    cluster.existing(&name).account("a", &[]);
    for secret in secrets {
        cluster.existing(&name).create(SECRETS, renewing(token_secret(secret, "a"), "24h"));
    }
    for changes_key in [true, false] {
        let before = secrets.map(|secret| cluster.existing(&name).renewed(secret, ""));
        cluster.stop_api_server();
        if changes_key {
            cluster.key = SigningKey::rsa();
            std::fs::write(cluster.path("sa.key"), &cluster.key.private).unwrap();
            cluster.trust(&[]);
        } else {
            cluster.options.flags = vec!["--service-account-issuer=https://other.example".into()];
        }
        cluster.start_api_server();
        for (secret, before) in secrets.iter().zip(before) {
            assert_ne!(cluster.existing(&name).working_token(secret, "a"), before);
        }
    }
}

#[test]
fn no_permanent_token_is_written_until_the_annotation_goes_and_no_account_is_touched() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    cluster.settle(&controller);
    let audit = cluster.audit_from_now();
    ns.create(SECRETS, renewing(token_secret("s", "late"), "30d"));
    ns.create(
        SECRETS,
        renewing(merged(named("opaque"), annotated(json!({ ACCOUNT_NAME: "late" }))), "1h"),
    );
    ns.wait_for_event("s", "AccountMissing", "");
    ns.account("late", &[]);
    let token = ns.token("s");
    assert_eq!(
        (life(&token), &segment(&token, 1)["aud"]),
        (Some(30 * 86_400), &json!([sa_testkit::control_plane::ISSUER]))
    );
    let stored = ns.get(SECRETS, "s");
    assert_eq!(
        [data(&stored, "ca.crt"), data(&stored, "namespace")],
        [cluster.authority.pem(), ns.name.clone()]
    );
    cluster.settle(&controller);
    let mut writes = audit.our_writes(&ns.name);
    writes.retain(|write| write != "create events");
    assert_eq!(writes, ["create serviceaccounts/token", "update secrets"]);

    ns.annotate("s", LIFETIME, "10m");
    assert_eq!(life(&ns.renewed("s", &token)), Some(600));
    ns.patch(SECRETS, "s", annotated(json!({ LIFETIME: null, RENEWED: null })));
    let released = ns.wait_for(SECRETS, "s", |secret| {
        assert!(!data(secret, "token").is_empty());
        life(&data(secret, "token")).is_none()
    });
    assert_eq!(
        (life(&ns.working_token("s", "late")), label(&released, LAST_USED)),
        (None, Some(&*days_ago(0)))
    );
}

#[test]
fn a_bad_lifetime_a_refusal_or_a_users_own_bound_token_changes_nothing() {
    let cluster = Cluster::new(Options::default());
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let secrets = ["soon", "9m", "frozen", "own", "denied"];
    secrets.into_iter().for_each(|secret| drop(ns.filled(secret, "default")));
    let own = cluster.api.request_token(
        &ns.name,
        "default",
        &json!({ "boundObjectRef": { "kind": "Secret", "name": "own" } }),
    );
    ns.patch(SECRETS, "own", with_data(json!({}), &[("token", &own)]));
    let before = secrets.map(|secret| ns.token(secret));
    for lifetime in ["soon", "9m"] {
        ns.annotate(lifetime, LIFETIME, lifetime);
        ns.wait_for_event(lifetime, "BadLifetime", "at least 10m");
    }
    ns.patch(SECRETS, "frozen", renewing(json!({ "immutable": true }), "1h"));
    ns.wait_for_event("frozen", "Immutable", "cannot be replaced");

    ns.create(SECRETS, renewing(token_secret("slip", "default"), "1h"));
    ns.renewed("slip", "");
    ns.annotate("slip", LIFETIME, "1 h");
    ns.renewed("slip", &cluster.age(&ns, "slip", 1800));

    cluster.forbid_token_requests();
    ns.annotate("denied", LIFETIME, "1h");
    ns.wait_for_event("denied", "RenewalFailed", "serviceaccounts/token");
    ns.filled("still-filled", "default");
    let flags = Controller::flags(&cluster, cluster.port);
    cluster
        .cli(&["check", &flags[0], &flags[1], &flags[2]])
        .exits(0)
        .says("may not create serviceaccounts/token");
    assert_eq!(secrets.map(|secret| ns.token(secret)), before);
    controller.stop();

    let _without_renewal = cluster.controller(&["--controllers=*,-token-renewal"]);
    ns.create(SECRETS, renewing(token_secret("new", "default"), "1h"));
    ns.wait_for_event("new", "NotRenewed", "is off");
    assert_eq!(data(&ns.get(SECRETS, "new"), "token"), "");
}

#[test]
fn neither_cleaner_takes_a_renewing_secret() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&QUICK_CLEANER), cluster.namespace());
    let idle =
        |secret| merged(token_secret(secret, "a"), labelled(json!({ LAST_USED: days_ago(900) })));
    ns.account("a", &["renewing", "taken-by-ours", "taken-by-stock"]);
    ns.create(SECRETS, renewing(idle("renewing"), "1h"));
    ns.create(SECRETS, idle("taken-by-ours"));
    ns.renewed("renewing", "");
    track_since(&cluster.api, &days_ago(1000));
    ns.wait_for(SECRETS, "taken-by-ours", |secret| label(secret, INVALID_SINCE).is_some());
    ns.patch(SECRETS, "renewing", labelled(json!({ LAST_USED: null })));
    ns.wait_for(SECRETS, "renewing", |secret| label(secret, LAST_USED) == ALWAYS_IN_USE);
    cluster.await_cleaner_pass(&controller);
    controller.stop();

    ns.await_next_second(&ns.create(SECRETS, idle("taken-by-stock")));
    let _stock = stock::start(&cluster, &["--legacy-service-account-token-clean-up-period=1ms"]);
    ns.wait_for(SECRETS, "taken-by-stock", |secret| label(secret, INVALID_SINCE).is_some());
    ns.await_next_second(&ns.create(CONFIG_MAPS, named("later")));
    assert_eq!(label(&ns.get(SECRETS, "renewing"), INVALID_SINCE), None);
}

#[test]
fn a_dry_run_requests_no_token_and_reports_each_change_once() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    ns.create(SECRETS, renewing(token_secret("renewing", "a"), "1h"));
    ns.create(
        SECRETS,
        merged(token_secret("dated", "a"), annotated(json!({ EXPIRES: "2020-01-01" }))),
    );
    let audit = cluster.audit_from_now();
    let observer = cluster.replica(cluster.port, &[MANAGED, "--dry-run"]);
    let counts = [
        r#"dry_run_writes_total{action="renew_token""#,
        r#"dry_run_writes_total{action="expire_token""#,
    ];
    counts.iter().for_each(|count| observer.wait_for_metric(count, |count| count == 1.));
    let rounds = r#"workqueue_adds_total{name="token_renewal""#;
    let so_far = observer.metric(rounds);
    observer.wait_for_metric(rounds, |count| count > so_far);
    observer.wait_until_idle();
    assert_eq!(counts.map(|count| observer.metric(count)), [1.; 2]);
    assert_eq!(audit.our_writes(&ns.name), [""; 0]);
}

#[test]
#[ignore = "it takes 12 minutes; run `make test-long`"]
fn a_ten_minute_token_is_renewed_and_then_expires() {
    let cluster = Cluster::new(Options::default());
    let _stock = stock::start(&cluster, &[]);
    let (controller, ns) = (cluster.controller(&[MANAGED]), cluster.namespace());
    ns.account("a", &[]);
    ns.create(SECRETS, renewing(token_secret("s", "a"), "10m"));
    let first = ns.renewed("s", "");
    let (patience, issued) =
        (15 * wait::PATIENCE, |token: &str| segment(token, 1)["iat"].as_i64().unwrap());
    with_a_reader(&cluster, &ns, "s", || {
        let second = wait::within(patience, "a renewal", || {
            Some(ns.token("s")).filter(|token| *token != first)
        });
        assert!((240..330).contains(&(issued(&second) - issued(&first))));
        assert!(cluster.api.identity(&first).is_some());
        wait::within(patience, "the first token to expire", || {
            cluster.api.identity(&first).is_none().then_some(())
        });
    });
    assert_eq!(controller.metric(r#"writes_total{action="renew_token""#), 3.);
}
