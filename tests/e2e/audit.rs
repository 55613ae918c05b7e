mod callers;
mod privilege;
mod report;

use crate::support::*;

fn audit(cluster: &Cluster, ns: &Namespace<'_>, flags: &[&str]) -> Run {
    cluster.cli(&[&["audit", "-n", &ns.name], flags].concat())
}

#[test]
fn for_every_kind_of_token_it_agrees_with_the_api_server_and_stamps_none() {
    let cluster = Cluster::take();
    let (ns, elsewhere) = (cluster.namespace(), cluster.namespace());
    ns.create(ACCOUNTS, held(named("leaving")));
    ["a", "b", "gone", "replaced"].into_iter().for_each(|account| drop(ns.account(account, &[])));
    cluster.fill_with_untrusted_key(&ns, &[("dropped-key", "a")]);
    let controller = cluster.controller(&[]);
    for secret in [
        "valid",
        "marked",
        "empty-mark",
        "forged",
        "truncated",
        "repointed",
        "original",
        "terminating",
    ] {
        ns.filled(secret, "a");
    }
    ["gone", "replaced", "leaving"]
        .into_iter()
        .for_each(|account| drop(ns.filled(account, account)));
    let abroad = elsewhere.filled("abroad", "default");
    controller.stop();

    let holding = |secret: &str, token: &str| {
        ns.create(SECRETS, with_data(token_secret(secret, "a"), &[("token", token)]))
    };
    let set = |secret: &str, token: &str| {
        ns.patch(SECRETS, secret, with_data(json!({}), &[("token", token)]))
    };
    holding("empty", "");
    holding("junk", "junk");
    holding("copy", &ns.token("valid"));
    holding("copy-from-abroad", &abroad);
    holding("copy-of-deleted", &ns.token("original"));
    holding("copy-of-marked", &ns.token("marked"));
    holding("bound", &cluster.api.request_token(&ns.name, "b", &json!({})));
    set("forged", &forged(&ns.token("forged")));
    set("truncated", &ns.token("truncated")[..400]);
    ns.patch(SECRETS, "marked", labelled(json!({ INVALID_SINCE: "2020-01-01" })));
    ns.patch(SECRETS, "empty-mark", labelled(json!({ INVALID_SINCE: "" })));
    ns.patch(SECRETS, "repointed", annotated(json!({ ACCOUNT_NAME: "b", ACCOUNT_UID: null })));
    ns.patch(SECRETS, "terminating", held(json!({})));
    [(SECRETS, "original"), (SECRETS, "terminating"), (ACCOUNTS, "gone"), (ACCOUNTS, "leaving")]
        .into_iter()
        .for_each(|(kind, name)| ns.delete(kind, name));
    ns.recreate_account("replaced");

    let (before, found) =
        (cluster.api.list(SECRETS, "", ONLY_TOKENS), audit(&cluster, &ns, &["-o=json"]).exits(0));
    assert_eq!(cluster.api.list(SECRETS, "", ONLY_TOKENS), before);
    let expected = [
        ("Valid", &["valid", "empty-mark"][..]),
        ("ForeignToken", &["copy", "copy-from-abroad", "repointed", "bound"]),
        ("Invalidated", &["marked", "copy-of-marked"]),
        ("Revoked", &["copy-of-deleted", "terminating"]),
        ("Malformed", &["junk", "truncated"]),
        ("BadSignature", &["forged"]),
        (
            if tools::kubernetes_minor() < 31 { "BadSignature" } else { "KeyUntrusted" },
            &["dropped-key"],
        ),
        ("AccountMissing", &["gone"]),
        ("AccountReplaced", &["replaced"]),
        ("AccountTerminating", &["leaving"]),
        ("Empty", &["empty"]),
    ];
    assert_eq!(
        items(&found.json()["items"]).len(),
        expected.iter().map(|(_, secrets)| secrets.len()).sum::<usize>()
    );
    for (reason, secret) in expected
        .iter()
        .flat_map(|(reason, secrets)| secrets.iter().map(move |secret| (reason, secret)))
    {
        let (item, token) = (found.item(secret), data(&ns.get(SECRETS, secret), "token"));
        assert_eq!(item["reason"], *reason, "{secret}");
        wait::until(&format!("the API server to agree about {secret}"), || {
            let identity = (!token.is_empty()).then(|| cluster.api.identity(&token)).flatten();
            item["authenticates"] == identity.is_some()
                && item["authenticatesAs"] == json!(identity)
        });
    }
    assert_eq!(found.json()["items"][0]["authenticates"], true);
    assert_eq!(found.item("valid")["keyID"], key_id(&ns.token("valid")));
}

#[test]
fn the_stock_rules_predict_exactly_what_the_stock_cleaner_then_does() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    create_idle_workloads(&ns)
        .into_iter()
        .chain(["plain", "mounted", "kept"])
        .for_each(|secret| ns.abandoned(secret));
    ns.patch(SECRETS, "kept", annotated(json!({ KEEP: "true" })));
    create_pod(&ns, "p", json!({ "imagePullSecrets": [{ "name": "mounted" }] }));
    let dates = [None, Some(days_ago(400)), Some(days_ago(-2)), Some("junk".into())];
    let labelled_secrets = Vec::from_iter((0..16).map(|index| format!("s{index}")));
    ns.account("a", &Vec::from_iter(labelled_secrets.iter().map(String::as_str)));
    for (index, secret) in labelled_secrets.iter().enumerate() {
        ns.filled(secret, "a");
        ns.patch(
            SECRETS,
            secret,
            labelled(json!({ LAST_USED: dates[index / 4], INVALID_SINCE: dates[index % 4] })),
        );
    }
    ns.await_next_second(&ns.secret("manual", "a"));
    cluster.settle(&controller);
    controller.stop();
    track_since(&cluster.api, &days_ago(1000));

    let period = "--legacy-service-account-token-clean-up-period=1ms";
    let (forecast, before) = (
        audit(&cluster, &ns, &["-o=json", period]).exits(0),
        cluster.api.list(SECRETS, &ns.name, ""),
    );
    assert_eq!(forecast.json()["rules"], "stock");
    let ours = audit(&cluster, &ns, &["-o=json", "--rules=ours", period]);
    for (secret, holder) in
        [("mounted", "Pod/p"), ("cronjobs", "CronJob/idle"), ("kept", "annotation/keep")]
    {
        assert_eq!(
            [&ours.item(secret)["protectedBy"], &ours.item(secret)["deletesOn"]],
            [&json!([holder]), &Value::Null]
        );
    }

    let today = json!(days_ago(0));
    let predicted = Vec::from_iter(before.iter().map(|secret| {
        let item = forecast.item(name(secret));
        (item["deletesOn"] != today).then(|| {
            if item["invalidatesOn"] == today {
                today.clone()
            } else {
                json!(label(secret, INVALID_SINCE))
            }
        })
    }));
    assert_eq!(
        (
            predicted.iter().filter(|mark| mark.is_none()).count(),
            predicted.iter().flatten().filter(|mark| **mark == today).count()
        ),
        (9, 4)
    );
    let _stock = stock::start(&cluster, &[period, stock::RATE_LIMIT_LIFTED[0]]);
    let actual = || {
        Vec::from_iter(before.iter().map(|secret| {
            cluster
                .api
                .get(SECRETS, &ns.name, name(secret))
                .map(|found| json!(label(&found, INVALID_SINCE)))
        }))
    };
    wait::until("the stock cleaner to do what was predicted", || actual() == predicted);
    // It gives no sign that its pass has ended, so it is left time for anything further.
    ns.await_next_second(&ns.secret("later", "a"));
    assert_eq!(actual(), predicted);
}

#[test]
fn it_follows_kubectls_habits_and_gates_on_what_it_is_told_to() {
    let cluster = Cluster::take();
    let (controller, ns, other) =
        (cluster.controller(&[]), cluster.namespace(), cluster.namespace());
    ns.account("a", &["auto"]);
    ["auto", "manual"].into_iter().for_each(|secret| drop(ns.filled(secret, "a")));
    other.create(SECRETS, with_data(token_secret("junk", "default"), &[("token", "junk")]));
    ns.patch(SECRETS, "manual", labelled(json!({ "team": "shop" })));
    controller.stop();
    track_since(&cluster.api, &days_ago(1000));

    let table = audit(&cluster, &ns, &[]).exits(0).says("2 permanent").says("--rules=stock");
    assert!(
        table.stdout.starts_with("NAME ")
            && table.stderr.contains(&format!("in namespace {}", ns.name))
    );
    assert_eq!(
        audit(&cluster, &ns, &["-o=name", "-l", "team in (shop, x)"]).stdout,
        "secret/manual\n"
    );
    assert_eq!(
        audit(&cluster, &ns, &["--no-headers", "-owide"])
            .says(&ns.username("a"))
            .stdout
            .lines()
            .count(),
        2
    );
    audit(&cluster, &ns, &["-o=yaml", "auto"]).exits(0).says("origin: auto");
    audit(&cluster, &ns, &["absent"]).exits(1).says("no token Secret");
    audit(&cluster, &ns, &["-l", "a=b&limit=1"]).exits(1).says("HTTP 400");
    assert_eq!(cluster.cli(&["audit", "-o=json"]).exits(0).json()["items"], json!([]));
    cluster.cli(&["audit", "-A"]).says(&format!("kubectl delete secret -n {} junk", other.name));
    assert_eq!(cluster.cli(&["audit", "-A", "--only=dead", "-o=name"]).stdout, "secret/junk\n");
    cluster.cli(&["audit", "-A", "--fail-on=dead", "-o=name"]).exits(3).says("Add --only");

    let item = audit(&cluster, &ns, &["-o=json"]).item("auto");
    assert_eq!(
        [&item["invalidatesOn"], &item["deletesOn"]],
        [&json!(days_ago(-365)), &json!(days_ago(-731))]
    );
    audit(&cluster, &ns, &["--fail-on=dead,expiring"]).exits(0);
    audit(
        &cluster,
        &ns,
        &["--fail-on=expiring", "--legacy-service-account-token-clean-up-period=480h"],
    )
    .exits(3);
    audit(&cluster, &other, &["--fail-on=dead"]).exits(3);
}

#[test]
fn a_scan_without_a_permission_says_what_it_could_not_know() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("a", &["s"]);
    ns.filled("s", "a");
    controller.stop();
    let as_reader_of = |resources: &[&str]| {
        let user = cluster.user_allowed(
            json!([{ "apiGroups": [""], "resources": resources, "verbs": ["list"] }]),
        );
        format!("--as={user}")
    };
    let secrets_only = as_reader_of(&["secrets"]);
    let item = audit(&cluster, &ns, &["-o=json", &secrets_only])
        .exits(1)
        .says("whether accounts exist")
        .says("signatures are valid")
        .item("s");
    assert_eq!([&item["authenticates"], &item["origin"], &item["protectedBy"]], [&Value::Null; 3]);
    assert!(
        !audit(&cluster, &ns, &[&secrets_only, "--fail-on=dead"])
            .exits(1)
            .stdout
            .contains("Nothing needs attention")
    );

    let with_accounts = [
        &*as_reader_of(&["secrets", "serviceaccounts"]),
        "--as-group=system:serviceaccounts",
        "-o=json",
    ];
    let item = audit(&cluster, &ns, &with_accounts)
        .exits(1)
        .says("which tokens are protected")
        .says("when tokens are due")
        .item("s");
    assert_eq!([&item["authenticates"], &item["protectedBy"]], [&json!(true), &Value::Null]);
    let row = audit(&cluster, &ns, &[with_accounts[0], with_accounts[1], "--no-headers"]).stdout;
    assert_eq!(
        Vec::from_iter(row.split_whitespace().skip(2)),
        ["unknown", "works", "unknown", "not-seen", "unknown"]
    );
    assert_eq!(item["unknownDates"], json!(["invalidatesOn", "deletesOn"]));
    audit(&cluster, &ns, &["--as=nobody"]).exits(1).says("cannot list resource \"secrets\"");
}

#[test]
fn a_namespace_that_does_not_exist_is_an_error() {
    let cluster = Cluster::take();
    cluster.cli(&["audit", "-n", "typo"]).exits(1).says("there is no namespace typo");
    cluster.cli(&["reissue", "-n", "typo", "--dead"]).exits(1).says("there is no namespace typo");
    let rules = json!([{ "apiGroups": [""], "resources": ["secrets", "serviceaccounts"], "verbs": ["list"] }]);
    let user = cluster.user_allowed(rules);
    cluster
        .cli(&["audit", "-n", "typo", "--as", &user])
        .exits(1)
        .says("whether the namespace exists");
}

#[test]
fn in_a_pod_it_covers_the_pods_namespace() {
    let cluster = Cluster::take();
    let folder = sa_testkit::process::scratch();
    let mount = folder.path().join("secrets/kubernetes.io/serviceaccount");
    std::fs::create_dir_all(&mount).unwrap();
    let files = [
        ("token", cluster.controller_token()),
        ("ca.crt", cluster.authority.pem()),
        ("namespace", "kube-system".into()),
    ];
    files
        .into_iter()
        .for_each(|(name, content)| std::fs::write(mount.join(name), content).unwrap());
    let mut pod = std::process::Command::new("unshare");
    pod.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        r#"mount --bind "$0" /var/run && exec "$@""#,
    ])
    .args([folder.path(), &tools::product_path()])
    .arg("audit")
    .env_remove("KUBECONFIG")
    .env("HOME", folder.path())
    .envs([
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", &cluster.port.to_string()),
    ]);
    run(&mut pod, "").exits(0).says("in namespace kube-system");
}
