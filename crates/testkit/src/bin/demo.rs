//! Shows the controllers at work on a real API server, and checks each step.
//!
//! With `--keep`, it skips the steps and leaves the cluster up until it is interrupted.

use std::{fs, time::Instant};

use sa_testkit::{
    Api, ControlPlane, Controller,
    api::{ACCOUNTS, CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, EVENTS, NAMESPACES, PODS, SECRETS},
    control_plane::Options,
    controller::QUICK_CLEANER,
    objects::*,
    process::Signal,
    tools, wait,
};
use serde_json::{Value, json};

const SHOP: &str = "shop";

fn main() {
    println!("Starting etcd and kube-apiserver on loopback, with no kube-controller-manager...");
    let plane = ControlPlane::start(Options::default());
    plane.install_rbac(
        &fs::read_to_string(tools::repository().join("deploy/rbac.yaml")).expect("the manifest"),
    );
    if std::env::args().any(|argument| argument == "--keep") {
        return keep(&plane);
    }
    let leader = Controller::start(&plane, &QUICK_CLEANER).leading();
    println!("sa-controller-manager is leading, under its own ServiceAccount.");

    new_namespace(&plane);
    let token = secret_before_its_account(&plane.api);
    authenticate(&plane.api, &token);
    retire_legacy_tokens(&plane.api);
    audit(&plane);
    convert_and_retire(&plane);
    delete_account(&plane.api, &token);
    fail_over(&plane, leader);
    println!("\nEvery step passed. Cleaning up.");
}

fn keep(plane: &ControlPlane) {
    let mut controller = Controller::start(plane, &["-v=2"]).leading();
    println!("\n  export KUBECONFIG={}", plane.admin_kubeconfig().display());
    println!("  {} create namespace shop", tools::tool("kubectl").get_program().display());
    println!("  curl http://127.0.0.1:{}/metrics", controller.port);
    println!("\nThe controllers' log follows. Ctrl-C stops everything.\n");
    let mut shown = 0;
    wait::within(std::time::Duration::MAX, "the controller to exit", || {
        let output = controller.output();
        print!("{}", output.get(shown..).unwrap_or_default());
        shown = output.len();
        controller.has_exited().then_some(())
    });
}

fn step(title: &str) {
    println!("\n== {title}");
}

fn did(request: &str) {
    println!("   > {request}");
}

fn saw(outcome: impl AsRef<str>) {
    println!("     {}", outcome.as_ref());
}

fn new_namespace(plane: &ControlPlane) {
    step("A new namespace gets its account and the CA");
    did("create namespace shop");
    plane.api.create(NAMESPACES, "", &named(SHOP));
    let account = plane.api.wait_for(ACCOUNTS, SHOP, "default", |_| true);
    saw(format!("ServiceAccount default exists, UID {}", uid(&account)));
    plane.api.wait_for(CONFIG_MAPS, SHOP, ROOT_CA, |found| {
        found["data"]["ca.crt"] == plane.authority.pem()
    });
    saw(format!("ConfigMap {ROOT_CA} holds the cluster's CA"));
}

fn secret_before_its_account(api: &Api) -> String {
    step("A token Secret applied before its account waits (the stock controller deletes it)");
    did("create Secret ci-token, for ServiceAccount ci");
    api.create(SECRETS, SHOP, &token_secret("ci-token", "ci"));
    let event = wait::until_some("an Event", || api.list(EVENTS, SHOP, "").pop());
    saw(format!("Event {}: {}", text(&event["reason"]), text(&event["note"])));
    did("create ServiceAccount ci");
    api.create(ACCOUNTS, SHOP, &named("ci"));
    let token = api.token(SHOP, "ci-token");
    saw(format!("ci-token is filled, with a token signed by {}", text(&segment(&token, 0)["alg"])));
    token
}

fn authenticate(api: &Api, token: &str) {
    step("The token authenticates");
    did("ask the API server who we are, using that token");
    let reply = api.with_token(token).must(
        "POST",
        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        &json!({}),
    );
    let user = text(&reply["status"]["userInfo"]["username"]);
    assert_eq!(user, "system:serviceaccount:shop:ci");
    saw(user);
}

fn retire_legacy_tokens(api: &Api) {
    step("Unused legacy tokens are marked, then deleted");
    did(
        "create two auto-generated tokens: stale, last used 400 days ago, and expired, marked as long ago",
    );
    api.create(ACCOUNTS, SHOP, &account("legacy", &["stale", "expired"]));
    for (secret, label) in [("stale", LAST_USED), ("expired", INVALID_SINCE)] {
        api.create(
            SECRETS,
            SHOP,
            &merged(token_secret(secret, "legacy"), labelled(json!({ label: days_ago(400) }))),
        );
    }
    let token = api.token(SHOP, "stale");
    track_since(api, &days_ago(1000));
    let marked = api.wait_for(SECRETS, SHOP, "stale", |secret| {
        secret["metadata"]["labels"][INVALID_SINCE].is_string()
    });
    let code = api.with_token(&token).request("GET", "/api", &Value::Null).0;
    assert_eq!(code, 401);
    saw(format!(
        "stale is invalid since {}; using it gives HTTP {code}",
        text(&marked["metadata"]["labels"][INVALID_SINCE])
    ));
    api.wait_until_gone(SECRETS, SHOP, "expired");
    api.wait_for(ACCOUNTS, SHOP, "legacy", |account| listed_secrets(account) == ["stale"]);
    saw("expired is deleted, and its account no longer lists it");
}

/// Runs a command of the product, and shows its results.
fn run(plane: &ControlPlane, command: &str) -> String {
    did(&format!("sa-controller-manager {command}"));
    let output = tools::stdout(
        tools::product().args(command.split(' ')).env("KUBECONFIG", plane.admin_kubeconfig()),
    );
    output.lines().for_each(saw);
    output
}

fn audit(plane: &ControlPlane) {
    step("An audit shows which tokens are dangerous, and who uses them");
    did("create tokens for an administrator and for a Pod, and a Secret with junk for a token");
    let (api, junk) = (&plane.api, json!({ "data": { "token": encode("junk") } }));
    api.create(SECRETS, SHOP, &merged(token_secret("pasted", "ci"), junk));
    for (account, role) in [("deployer", "cluster-admin"), ("metrics", "system:monitoring")] {
        api.create(ACCOUNTS, SHOP, &named(account));
        let subject = account_subject(SHOP, account);
        api.create(
            CLUSTER_ROLE_BINDINGS,
            "",
            &binding(account, &format!("ClusterRole/{role}"), subject),
        );
        api.create(SECRETS, SHOP, &token_secret(&format!("{account}-token"), account));
        api.token(SHOP, &format!("{account}-token"));
    }
    api.wait_until_accepted(&api.token(SHOP, "metrics-token"));
    api.create(PODS, SHOP, &pod("prometheus-0", mounting("metrics-token")));
    assert!(run(plane, "audit -n shop").contains("3 permanent, 1 privileged"));
    run(plane, "reissue -n shop --dead --yes");
    api.wait_until_accepted(&api.token(SHOP, "pasted"));
}

fn convert_and_retire(plane: &ControlPlane) {
    step("A mounted token becomes short-lived, and an unused one is retired");
    let api = &plane.api;
    let permanent = ["metrics-token", "deployer-token"].map(|secret| api.token(SHOP, secret));
    run(plane, "convert --mounted -n shop --yes");
    run(plane, "retire -n shop deployer-token --yes");
    wait::until("both to be refused", || {
        permanent.iter().all(|token| api.identity(token).is_none())
    });
    let renewed = api.renewed_token(SHOP, "metrics-token", "");
    api.wait_until_accepted(&renewed);
    saw("both permanent tokens are refused, and the new one in metrics-token works");
}

fn delete_account(api: &Api, token: &str) {
    step("An account's tokens go with it");
    did("delete ServiceAccount ci");
    api.delete(ACCOUNTS, SHOP, "ci");
    api.wait_until_gone(SECRETS, SHOP, "ci-token");
    wait::until("the token to be refused", || api.identity(token).is_none());
    saw("ci-token is deleted, and its token is refused");
}

fn fail_over(plane: &ControlPlane, mut leader: Controller) {
    step("A standby takes over");
    did("start a second replica");
    let standby = Controller::start(plane, &[]);
    standby.wait_for_log("standing by");
    saw("it is ready, and standing by");
    did("send the leader SIGTERM, and create a token Secret");
    let stopped = Instant::now();
    leader.signal(Signal::TERM);
    assert!(leader.wait().success());
    plane.api.create(SECRETS, SHOP, &token_secret("after", "default"));
    let token = plane.api.token(SHOP, "after");
    let took = stopped.elapsed();
    assert!(standby.is_leading());
    plane.api.wait_until_accepted(&token);
    saw(format!("the standby leads, and had filled it {} ms after the signal", took.as_millis()));
}
