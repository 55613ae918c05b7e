//! One tenant or webhook makes trouble, and the others must not notice.

use sa_testkit::webhook::Webhook;

use crate::support::*;

/// Over what an idle process holds.
const MOST_GROWTH_MIB: f64 = 36.;

/// What `create` makes is met through the watch, and then in the list of a second process.
fn assert_bounded(create: impl Fn(&Namespace<'_>)) {
    let cluster = Cluster::unaudited();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    cluster.settle(&controller);
    let idle = controller.memory("VmHWM");
    let check = |controller: Controller| {
        cluster.settle(&controller);
        let (growth, log) = (controller.memory("VmHWM") - idle, controller.output().len());
        assert!(growth < MOST_GROWTH_MIB && log < 1_000_000, "{growth} MiB, {log} bytes of log");
        controller.stop();
    };
    create(&ns);
    check(controller);
    check(cluster.controller(&[]));
}

#[test]
fn huge_claims_are_neither_cached_nor_logged() {
    assert_bounded(|ns| (0..100).for_each(|index| drop(ns.create(SECRETS, huge_claim(index)))));
}

#[test]
fn huge_lists_of_secrets_are_not_cached() {
    assert_bounded(|ns| (0..20).for_each(|index| drop(ns.create(ACCOUNTS, huge_account(index)))));
}

#[test]
fn huge_empty_secrets_are_filled_a_few_at_a_time() {
    assert_bounded(|ns| {
        (0..100).for_each(|index| drop(ns.create(SECRETS, huge_empty_secret(index))));
        ns.account("late", &[]);
        (0..100).for_each(|index| drop(ns.token(&format!("s{index}"))));
    });
}

#[test]
fn writes_that_a_webhook_keeps_spoiling_back_off_and_are_reported() {
    let cluster = Cluster::new(Options::default());
    let webhook = Webhook::start(&cluster, |object| {
        let stamp = json!({ "op": "add", "path": "/metadata/annotations/stamp", "value": fastrand::u64(..).to_string() });
        let set = |key: &str, value: String| json!([stamp, { "op": "add", "path": format!("/data/{key}"), "value": value }]);
        match name(object) {
            ROOT_CA => set("ca.crt", format!("{}theirs", text(&object["data"]["ca.crt"]))),
            "appended" => set("ca.crt", encode(data(object, "ca.crt") + "theirs")),
            "emptied" => set("token", String::new()),
            _ => json!([]),
        }
    });
    let ns = cluster.existing(&webhook.namespace());
    ["appended", "emptied"].into_iter().for_each(|secret| drop(ns.secret(secret, "default")));
    let (started, controller) = (std::time::Instant::now(), cluster.controller(&QUICK_LEASE));
    for object in [ROOT_CA, "appended", "emptied"] {
        ns.wait_for_event(object, "WriteFight", "admission webhook");
    }
    cluster.await_renewals(10);
    assert!(webhook.calls() as u64 <= 40 + started.elapsed().as_secs(), "{}", webhook.calls());
    assert!(controller.metric("write_fight_objects") >= 3.);

    // A fight over its CA does not delay a Secret's revocation.
    ns.delete(ACCOUNTS, "default");
    ns.wait_until_gone(SECRETS, "appended");
}

#[test]
fn an_account_that_keeps_being_deleted_backs_off_and_is_reported() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    wait::until("the fight to be reported", || {
        cluster.api.request("DELETE", &ACCOUNTS.path(&ns.name, "default"), &Value::Null);
        controller.output().contains("kind=ServiceAccount")
    });
    ns.wait_for_event("default", "WriteFight", "keeps being undone");
    ns.wait_for(ACCOUNTS, "default", |_| true);
}

#[test]
fn a_webhook_that_hangs_in_many_namespaces_delays_no_other() {
    let cluster = Cluster::new(Options::default());
    let webhook = Webhook::start(&cluster, |_| json!([]));
    let (controller, slow) = (cluster.controller(&[]), cluster.existing(&webhook.namespace()));
    slow.filled("first", "default");
    cluster.settle(&controller);

    let before = webhook.calls();
    webhook.hang(true);
    (0..60).for_each(|index| drop(slow.secret(&format!("s{index}"), "default")));
    let new = Vec::from_iter((0..20).map(|_| cluster.existing(&webhook.namespace())));
    wait::until("writes to hang", || webhook.calls() >= before + 36);

    let healthy = cluster.namespace();
    healthy.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    healthy.filled("s", "default");
    healthy.delete(ACCOUNTS, "default");
    healthy.wait_until_gone(SECRETS, "s");
    // No hanging write has had to time out to make room.
    assert_eq!(controller.metric("workqueue_retries_total"), 0.);

    webhook.hang(false);
    slow.token("s59");
    new.iter().for_each(|ns| drop(ns.wait_for(ACCOUNTS, "default", |_| true)));
}
