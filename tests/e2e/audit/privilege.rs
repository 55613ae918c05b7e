use std::collections::BTreeSet;

use super::audit;
use crate::support::*;

const RBAC: &str = "rbac.authorization.k8s.io";

/// The manual's table: a rule, its verbs, group and resources, and whether a namespace can grant it.
#[rustfmt::skip]
const TABLE: [(&str, &str, &str, &str, bool); 15] = [
    ("wildcard", "*", "*", "*", true),
    ("bind", "bind", RBAC, "roles clusterroles", true),
    ("escalate", "escalate", RBAC, "roles clusterroles", true),
    ("impersonate", "impersonate", "", "users groups", false),
    ("impersonate", "impersonate", "", "serviceaccounts", true),
    ("read-secrets", "get list watch patch deletecollection", "", "secrets", true),
    ("create-tokens", "create", "", "serviceaccounts/token", true),
    ("run-pods", "create update patch", "", "pods pods/ephemeralcontainers replicationcontrollers", true),
    ("run-pods", "get create", "", "pods/exec pods/attach", true),
    ("run-pods", "create update patch", "apps", "deployments replicasets statefulsets daemonsets", true),
    ("run-pods", "create update patch", "batch", "jobs cronjobs", true),
    ("node-proxy", "get create", "", "nodes/proxy", false),
    ("approve-certificates", "update patch", "certificates.k8s.io", "certificatesigningrequests/approval", false),
    ("approve-certificates", "approve", "certificates.k8s.io", "signers", false),
    ("webhooks", "create update patch", "admissionregistration.k8s.io", "mutatingwebhookconfigurations validatingwebhookconfigurations", false),
];
/// The name to which rules are limited, and the rules for which that makes them harmless.
const NAME: &str = "mine";
const HARMLESS_IF_NAMED: [&str; 2] = ["secrets", "signers"];

/// One of the table's, often with one part swapped for a wildcard or a near miss.
fn random_rule(rng: &mut fastrand::Rng) -> Value {
    let (_, verbs, group, resources, _) = TABLE[rng.usize(..TABLE.len())];
    let mut pick = |usual: &str, others: &[&str]| {
        let choices = if rng.u8(..4) == 0 { others.to_vec() } else { usual.split(' ').collect() };
        [choices[rng.usize(..choices.len())].to_owned()]
    };
    json!({
        "verbs": pick(verbs, &["*", "delete", "get"]),
        "apiGroups": pick(group, &["*", "", "apps"]),
        "resources": pick(resources, &["*", "*/proxy", "*/exec", "pods/*", "pods/log", "nodes"]),
        "resourceNames": if rng.u8(..4) == 0 { vec![NAME] } else { vec![] },
    })
}

/// The rules that the API server confirms for the account `a` of `home`.
fn confirmed(cluster: &Cluster, home: &str, elsewhere: &str) -> BTreeSet<&'static str> {
    let groups = [
        "system:authenticated".into(),
        "system:serviceaccounts".into(),
        format!("system:serviceaccounts:{home}"),
    ];
    let allows = |attributes: Value| {
        let spec = json!({ "user": format!("system:serviceaccount:{home}:a"), "groups": groups, "resourceAttributes": attributes });
        cluster.api.create(
            Kind("authorization.k8s.io/v1", "subjectaccessreviews"),
            "",
            &json!({ "spec": spec }),
        )["status"]["allowed"]
            == true
    };
    let holds = |&(_, verbs, group, resources, is_namespaced): &(&str, &str, &str, &str, bool)| {
        let requests =
            verbs.split(' ').flat_map(|verb| resources.split(' ').map(move |it| (verb, it)));
        let namespaces = if is_namespaced { vec![home, elsewhere] } else { vec![""] };
        requests.into_iter().any(|(verb, resource)| {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let is_nameless = HARMLESS_IF_NAMED.contains(&resource) || (verb == "create" && subresource.is_empty());
            let name = if is_nameless { "" } else { NAME };
            namespaces.iter().any(|namespace| {
                allows(json!({ "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name }))
            })
        })
    };
    TABLE.iter().filter(|row| holds(row)).map(|row| row.0).collect()
}

#[test]
fn for_random_rbac_each_rule_agrees_with_the_api_server() {
    let cluster = Cluster::unaudited();
    let (mut rng, elsewhere) = (fastrand::Rng::with_seed(16), cluster.namespace());
    let homes = Vec::from_iter((0..60).map(|_| cluster.namespace()));
    for home in &homes {
        home.account("a", &[]);
        home.secret(&home.name, "a");
        for index in 0..rng.usize(1..4) {
            let name = format!("{}-{index}", home.name);
            let subject = match rng.u8(..6) {
                0 => json!({ "kind": "User", "name": home.username("a") }),
                1 => {
                    json!({ "kind": "Group", "name": format!("system:serviceaccounts:{}", home.name) })
                }
                2 => account_subject(&home.name, "another"),
                _ => account_subject(&home.name, "a"),
            };
            let place = ["", &home.name, &elsewhere.name][rng.usize(..3)];
            let role = merged(
                named(&name),
                json!({ "rules": [random_rule(&mut rng), random_rule(&mut rng)] }),
            );
            let (kind, roles, scope) = if place.is_empty() || rng.bool() {
                ("ClusterRole", CLUSTER_ROLES, "")
            } else {
                ("Role", ROLES, place)
            };
            cluster.api.create(roles, scope, &role);
            let bindings = if place.is_empty() { CLUSTER_ROLE_BINDINGS } else { ROLE_BINDINGS };
            cluster.api.create(
                bindings,
                place,
                &binding(&name, &format!("{kind}/{name}"), subject),
            );
        }
    }
    let (found, mut seen) = (cluster.cli(&["audit", "-A", "-o=json"]).exits(0), BTreeSet::new());
    for home in &homes {
        let item = found.item(&home.name);
        let rules =
            items(&item["privilegeVia"]).iter().flat_map(|via| items(&via["rules"])).map(text);
        let rules = BTreeSet::from_iter(rules.filter(|rule| *rule != "write-cluster-wide"));
        wait::until(&format!("the API server to agree with {item}"), || {
            confirmed(&cluster, &home.name, &elsewhere.name) == rules
        });
        assert!(rules.is_empty() || ["high", "critical"].contains(&text(&item["privilege"])));
        seen.extend(rules.into_iter().chain([text(&item["privilege"])]).map(String::from));
    }
    let all = TABLE.map(|row| row.0).into_iter().chain(["none", "low", "high", "critical"]);
    assert_eq!(seen, all.map(String::from).collect());
}

#[test]
fn aggregated_roles_everyones_bindings_and_copied_tokens_count() {
    let cluster = Cluster::new(Options::default());
    let _stock = stock::start(&cluster, &["--controllers=clusterrole-aggregation"]);
    let ns = cluster.namespace();
    let tokens = ["editor", "viewer", "plain"].map(|account| {
        ns.account(account, &[]);
        ns.filled(account, account)
    });
    for (account, role) in [("editor", "edit"), ("viewer", "view")] {
        cluster.api.wait_for(CLUSTER_ROLES, "", role, |role| items(&role["rules"]).len() > 5);
        // A RoleBinding may leave out its own namespace.
        ns.create(
            ROLE_BINDINGS,
            binding(role, &format!("ClusterRole/{role}"), account_subject("", account)),
        );
    }
    ns.create(SECRETS, with_data(token_secret("copy", "plain"), &[("token", &tokens[0])]));
    let levels = || {
        let found = audit(&cluster, &ns, &["-o=json"]).exits(0);
        ["editor", "copy", "viewer", "plain"].map(|secret| found.item(secret)["privilege"].clone())
    };
    wait::until("the roles to be aggregated", || levels() == ["high", "high", "low", "none"]);
    assert_eq!(
        audit(&cluster, &ns, &["--only=privileged", "-o=name"]).stdout,
        "secret/copy\nsecret/editor\n"
    );
    audit(&cluster, &ns, &["viewer", "--fail-on=privileged"]).exits(0);

    let everyone = json!({ "kind": "Group", "name": "system:serviceaccounts" });
    cluster.api.create(
        CLUSTER_ROLE_BINDINGS,
        "",
        &binding("oops", "ClusterRole/cluster-admin", everyone),
    );
    assert_eq!(levels(), ["critical"; 4]);
    let via = &audit(&cluster, &ns, &["-o=json", "--fail-on=privileged"]).exits(3).item("plain")["privilegeVia"]
        [0];
    assert_eq!(
        [&via["binding"], &via["role"], &via["rules"][0]],
        ["ClusterRoleBinding/oops", "ClusterRole/cluster-admin", "wildcard"]
    );
}
