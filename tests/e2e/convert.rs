use crate::support::*;

fn convert(cluster: &Cluster, ns: &Namespace<'_>, flags: &[&str]) -> Run {
    cluster.cli(&[&["convert", "-n", &ns.name], flags].concat())
}

#[test]
fn it_names_the_pods_to_restart_converts_and_undoes_beside_the_stock_controllers() {
    let cluster = Cluster::take();
    let (_stock, ns) = (stock::start(&cluster, &[]), cluster.namespace());
    ns.account("a", &[]);
    let [permanent, unmounted] = ["s", "unmounted"].map(|secret| ns.filled(secret, "a"));
    let container =
        |fields| json!({ "containers": [merged(json!({ "name": "c", "image": "none" }), fields)] });
    let mount = |path| {
        container(
            json!({ "volumeMounts": [{ "name": "token", "mountPath": "/t", "subPath": path }] }),
        )
    };
    create_pod(&ns, "whole", merged(mounting("s"), mount("")));
    create_pod(&ns, "by-path", merged(mounting("s"), mount("token")));
    create_pod(
        &ns,
        "by-variable",
        container(json!({ "envFrom": [{ "secretRef": { "name": "s" } }] })),
    );
    convert(&cluster, &ns, &["--yes"]).exits(1).says("no token-renewal-controller runs");

    let controller = cluster.controller(&[MANAGED]);
    let before = cluster.api.list(SECRETS, &ns.name, "");
    convert(&cluster, &ns, &["--dry-run"])
        .exits(0)
        .says("leave: name it to go ahead; needs a restart of Pod/by-path, Pod/by-variable\n")
        .says("within 10 s")
        .says("second Secret");
    convert(&cluster, &ns, &[]).exits(2).says("--yes");
    convert(&cluster, &ns, &["--lifetime=5m"]).exits(2).says("under 10m");
    cluster.cli(&["convert", "--yes"]).exits(2).says("say which tokens");
    assert_eq!(cluster.api.list(SECRETS, &ns.name, ""), before);

    convert(&cluster, &ns, &["s", "unmounted", "--mounted", "--lifetime=30d", "--yes"])
        .exits(0)
        .says("its 30d token works until");
    assert_eq!((life(&ns.token("s")), ns.token("unmounted")), (Some(30 * 86_400), unmounted));
    ns.wait_until_refused(&permanent);
    convert(&cluster, &ns, &["s", "--lifetime=30d"]).exits(0).says("renews already");
    let item = cluster.cli(&["audit", "-n", &ns.name, "-o=json"]).exits(0).item("s");
    assert_eq!(
        [&item["reason"], &item["lifespan"], &item["lifetime"]],
        ["Valid", "renewing", "30d"]
    );
    assert!(text(&item["expiresAt"]).starts_with(&days_ago(-30)) && item["lastUsed"].is_null());
    cluster.cli(&["audit", "-n", &ns.name]).says("Pods miss renewals");
    let retire = ["retire", "-n", &ns.name, "s", "--on", &days_ago(-2), "--dry-run"];
    cluster.cli(&retire).exits(0).says("works past that date");
    cluster.cli(&["inspect", "-n", &ns.name, "secret/s"]).exits(0).says("a lifetime of 30d");

    convert(&cluster, &ns, &["--undo", "--yes"]).exits(0).says("old copies of it may work again");
    assert_eq!(ns.working_token("s", "a"), permanent);
    convert(&cluster, &ns, &["s", "--yes"]).exits(0);
    controller.stop();
    convert(&cluster, &ns, &["--undo", "--yes"]).exits(0).says("it has a permanent token");
    assert_eq!(ns.working_token("s", "a"), permanent);
}

#[test]
fn what_cannot_be_converted_is_left_as_it_was() {
    let cluster = Cluster::new(Options::default());
    let (_controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let secrets = ["plain", "frozen", "disabled"];
    let before = secrets.map(|secret| ns.filled(secret, "default"));
    ns.patch(SECRETS, "frozen", json!({ "immutable": true }));
    ns.patch(SECRETS, "disabled", labelled(json!({ INVALID_SINCE: days_ago(1) })));
    ns.create(SECRETS, with_data(token_secret("copy", "default"), &[("token", &before[0])]));
    cluster.forbid_token_requests();
    convert(&cluster, &ns, &["--yes", "--timeout=1s"])
        .exits(1)
        .says("refuse: the Secret is immutable")
        .says("refuse: its token was not issued for this Secret")
        .says("leave: it is disabled")
        .says("not converted, and left as it was");
    assert_eq!(secrets.map(|secret| ns.token(secret)), before);
    let stored = cluster.api.list(SECRETS, &ns.name, "");
    assert!(stored.iter().all(|secret| secret["metadata"]["annotations"][LIFETIME].is_null()));
}
