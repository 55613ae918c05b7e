use super::audit;
use crate::support::*;

#[test]
fn it_finds_users_and_copies_and_leads_with_the_riskiest_within_120_columns() {
    let cluster = Cluster::new(Options::default());
    let (controller, ns, other) =
        (cluster.controller(&[]), cluster.namespace(), cluster.namespace());
    let long = "a-very-long-name-".repeat(14) + "end";
    ["admin", &long].into_iter().for_each(|account| drop(ns.account(account, &[])));
    cluster.api.create(
        CLUSTER_ROLE_BINDINGS,
        "",
        &binding("b", "ClusterRole/cluster-admin", account_subject(&ns.name, "admin")),
    );
    let [admin, ..] = [("z-admin", "admin"), ("cronjobs", "default"), (&long, &long)]
        .map(|(secret, account)| ns.filled(secret, account));
    ns.create(SECRETS, with_data(token_secret("needed", "default"), &[("token", "junk")]));
    controller.stop();
    create_idle_workloads(&ns);
    (0..12).for_each(|index| drop(create_pod(&ns, &format!("p{index:02}"), mounting(&long))));
    create_pod(&ns, "broken", mounting("needed"));
    other.create(
        SECRETS,
        with_data(named("argo"), &[("config", &json!({ "bearerToken": admin }).to_string())]),
    );
    other.create(
        CONFIG_MAPS,
        merged(
            named("istio"),
            json!({ "data": { "kubeconfig": format!("user:\n  token: {admin}\n") } }),
        ),
    );

    let found = audit(&cluster, &ns, &["-o=json", "--find-copies", "--fail-on=permanent"]).exits(3);
    assert_eq!(
        found.item("z-admin")["copies"],
        json!([format!("{}/argo", other.name), format!("{}/istio", other.name)])
    );
    assert_eq!(
        [&found.item("cronjobs")["usedBy"], &found.item("cronjobs")["copies"]],
        [&json!(["CronJob/idle"]), &json!([])]
    );
    let item = found.item(&long);
    assert_eq!(
        (items(&item["usedBy"]).len(), &item["usedByCount"], &item["ageDays"]),
        (10, &json!(12), &json!(0))
    );
    assert_eq!(found.json()["cluster"], format!("127.0.0.1:{}", cluster.port));
    assert!(text(&found.json()["scannedAt"]).parse::<chrono::DateTime<chrono::Utc>>().is_ok());

    let table = cluster
        .cli(&["audit", "-A", "--find-copies"])
        .exits(0)
        .says("4 token Secrets: 3 permanent, 1 privileged, 1 both");
    assert!(table.stdout.lines().all(|line| line.chars().count() <= 120), "{}", table.stdout);
    assert!(table.stdout.lines().nth(1).unwrap().contains("z-admin"));
    table
        .says("convert --mounted -A --find-copies")
        .says(&format!("-n {} z-admin", ns.name))
        .says(&format!("reissue -n {} needed", ns.name));
    audit(&cluster, &ns, &["-l", "team notin (x)"]).says("-l 'team notin (x)'");
    cluster.cli(&["retire", "-A", "--find-copies", "--dry-run"]).says("leave: it has a copy");
    for command in ["convert", "retire", "reissue"] {
        cluster
            .cli(&[command, "-n", &ns.name, "needed", "--leader-elect=false"])
            .exits(2)
            .says("Pod/broken");
    }

    ns.create(SECRETS, token_secret("formula", "=1+1;@SUM(A1)"));
    let csv = audit(&cluster, &ns, &["-o=csv", "formula"]).exits(0).stdout;
    assert!(
        csv.starts_with("namespace,name,serviceAccount,")
            && csv.contains(",formula,'=1+1;'@SUM(A1),"),
        "{csv}"
    );
}

#[test]
fn the_auditor_role_is_enough_and_a_tenant_gets_what_their_rights_allow() {
    let cluster = Cluster::new(Options::default());
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ns.account("a", &[]);
    ns.filled("s", "a");
    controller.stop();
    create_pod(&ns, "p", mounting("s"));
    let everything =
        json!({ "rules": [{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"] }] });
    ns.create(ROLES, merged(named("reader"), everything));
    ns.create(ROLE_BINDINGS, binding("a", "Role/reader", account_subject(&ns.name, "a")));
    ns.create(
        ROLE_BINDINGS,
        binding("tenant", "Role/reader", json!({ "kind": "User", "name": "tenant" })),
    );
    tools::stdout(
        cluster
            .kubectl()
            .args(["apply", "--validate=false", "-f"])
            .arg(tools::repository().join("deploy/auditor.yaml")),
    );
    let auditor = binding(
        "auditor",
        "ClusterRole/sa-controller-manager-auditor",
        json!({ "kind": "User", "name": "auditor" }),
    );
    cluster.api.create(CLUSTER_ROLE_BINDINGS, "", &auditor);
    for user in ["auditor", "tenant"] {
        wait::until("RBAC to take effect", || {
            cluster.allows_user(
                user,
                &json!({ "verb": "list", "resource": "secrets", "namespace": ns.name }),
            )
        });
    }
    let whole = |flags: &[&str]| {
        cluster.cli(&[&["audit", "-A", "-o=json", "--find-copies"], flags].concat()).exits(0).json()
    };
    let as_auditor = whole(&["--as=auditor"]);
    assert_eq!([&as_auditor["items"], &as_auditor["notes"]], [&whole(&[])["items"], &json!([])]);

    audit(&cluster, &ns, &["--as=tenant"]).exits(1).says("deploy/auditor.yaml").says("--jwks");
    let jwks = flag(
        "jwks",
        cluster.new_file(cluster.api.must("GET", "/openid/v1/jwks", &Value::Null).to_string()),
    );
    let as_tenant =
        |flags: &[&str]| audit(&cluster, &ns, &[&["--as=tenant", &jwks], flags].concat());
    let item = as_tenant(&["-o=json"]).exits(0).says("permission to list roles").item("s");
    assert_eq!(
        [&item["reason"], &item["usedBy"][0], &item["privilegeVia"][0]["rules"][0]],
        ["Valid", "Pod/p", "read-secrets"]
    );
    assert!(item["privilege"].is_null());
    as_tenant(&["--fail-on=privileged"]).exits(3).says("high-or-more");
    as_tenant(&["--find-copies"]).exits(1).says("where tokens are copied");
    ns.delete(ROLE_BINDINGS, "a");
    as_tenant(&["--fail-on=privileged"])
        .exits(1)
        .says("incomplete: cannot tell what tokens may do");
}
