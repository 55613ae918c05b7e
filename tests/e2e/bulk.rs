//! Changes to much of the cluster at once, which read by the page.

use crate::support::*;

const NAMESPACES_USED: usize = 30;
const EACH: usize = 20;

/// Namespaces in key order, each with filled tokens that its account `a` lists.
fn populate(cluster: &Cluster) -> Vec<Namespace<'_>> {
    let (controller, names) =
        (cluster.controller(&[]), Vec::from_iter((0..EACH).map(|index| format!("s{index:02}"))));
    let mut namespaces = Vec::from_iter((0..NAMESPACES_USED).map(|_| cluster.namespace()));
    for ns in &namespaces {
        ns.account("a", &Vec::from_iter(names.iter().map(String::as_str)));
        names.iter().for_each(|name| drop(ns.secret(name, "a")));
    }
    cluster.settle(&controller);
    controller.stop();
    namespaces.sort_by(|one, other| one.name.cmp(&other.name));
    namespaces
}

fn count(cluster: &Cluster, is_done: impl Fn(&Value) -> bool) -> usize {
    cluster.api.list(SECRETS, "", ONLY_TOKENS).iter().filter(|secret| is_done(secret)).count()
}

#[test]
fn a_new_ca_keeps_a_racing_edit_and_passes_a_namespace_that_hangs() {
    let cluster = Cluster::unaudited();
    let (namespaces, proxy) = (populate(&cluster), Proxy::start(&cluster));
    let (stuck, ca) = (&namespaces[0], cluster.authority.pem() + &Authority::generate().pem());
    // Enough to fill all that is read ahead.
    let padding = with_data(json!({}), &[("padding", &"x".repeat(40_000))]);
    (0..EACH)
        .for_each(|index| drop(stuck.patch(SECRETS, &format!("s{index:02}"), padding.clone())));
    let name = stuck.name.clone();
    let held =
        proxy.on(move |call| call.is("update", "secrets") && call.namespace == name, Fault::Hold);
    let _controller = cluster.replica(proxy.port, &[&flag("root-ca-file", cluster.new_file(&ca))]);
    let with_the_ca = || count(&cluster, |secret| data(secret, "ca.crt") == ca);
    wait::until("the other namespaces", || with_the_ca() == (NAMESPACES_USED - 1) * EACH);

    stuck.annotate("s00", "edited", "meanwhile");
    drop(held);
    wait::until("the rest", || with_the_ca() == NAMESPACES_USED * EACH);
    assert_eq!(stuck.get(SECRETS, "s00")["metadata"]["annotations"]["edited"], "meanwhile");
}

#[test]
fn a_large_pass_of_the_cleaner_lists_the_cluster_or_else_each_namespace_and_spares_what_is_named() {
    let cluster = Cluster::unaudited();
    let (namespaces, proxy) = (populate(&cluster), Proxy::start(&cluster));
    track_since(&cluster.api, &days_ago(1000));
    let last = &namespaces[NAMESPACES_USED - 1];
    last.secret("cronjobs", "a");
    last.patch(
        ACCOUNTS,
        "a",
        json!({ "secrets": [{ "name": "cronjobs" }, { "name": "s00" }, { "name": "s01" }] }),
    );
    create_idle_workloads(last);
    last.await_next_second(&create_pod(last, "p", mounting("s00")));

    let _too_slow =
        proxy.on(|call| call.is("list", "cronjobs") && call.namespace.is_empty(), Fault::Hold);
    let wide =
        proxy.on(|call| call.is("list", "deployments") && call.namespace.is_empty(), Fault::None);
    let controller =
        cluster.replica(proxy.port, &["--legacy-service-account-token-clean-up-period=1ms"]);
    controller.wait_for_metric("cleaner_last_success_timestamp_seconds", |time| time > 0.);
    let is_marked = |secret: &Value| label(secret, INVALID_SINCE).is_some();
    assert_eq!(
        ["cronjobs", "s00", "s01", "s02"].map(|it| is_marked(&last.get(SECRETS, it))),
        [false, false, true, false]
    );
    assert_eq!(
        (count(&cluster, is_marked), wide.hits() > 0),
        ((NAMESPACES_USED - 1) * EACH + 1, true)
    );
}

#[test]
fn a_large_plan_reads_by_the_page_and_keeps_a_racing_edit_and_a_replaced_secret() {
    let cluster = Cluster::unaudited();
    let (namespaces, proxy) = (populate(&cluster), Proxy::start(&cluster));
    let (first, last) = (&namespaces[0], &namespaces[NAMESPACES_USED - 1]);
    let held = proxy.on(|call| call.is("update", "secrets"), Fault::Hold);
    let reads = proxy.on(|call| call.is("get", "secrets"), Fault::None);
    let kubeconfig = flag("kubeconfig", cluster.admin_kubeconfig_at(proxy.port));
    let run = std::thread::scope(|scope| {
        let retire = scope.spawn(|| cluster.cli(&["retire", "-A", "--yes", &kubeconfig]));
        held.wait_for_hits(1);
        first.annotate("s00", "edited", "meanwhile");
        cluster.api.delete(SECRETS, &last.name, "s00");
        last.secret("s00", "a");
        drop(held);
        retire.join().unwrap()
    });
    run.exits(1).says("the Secret was deleted meanwhile");
    let is_disabled = |secret: &Value| label(secret, INVALID_SINCE).is_some();
    assert_eq!((count(&cluster, is_disabled), reads.hits()), (NAMESPACES_USED * EACH - 1, 2));
    assert!(!is_disabled(&last.get(SECRETS, "s00")));
    assert_eq!(first.get(SECRETS, "s00")["metadata"]["annotations"]["edited"], "meanwhile");
}

#[test]
fn keys_that_wait_for_a_list_count_in_the_depth_of_their_queue() {
    let cluster = Cluster::unaudited();
    let (_namespaces, proxy) = (populate(&cluster), Proxy::start(&cluster));
    let ca = cluster.new_file(cluster.authority.pem() + &Authority::generate().pem());
    let held = proxy.on(|call| call.is("update", "secrets"), Fault::Hold);
    let workers = "--concurrent-serviceaccount-token-syncs=1";
    let controller = cluster.replica(proxy.port, &[&flag("root-ca-file", ca), workers]);
    held.wait_for_hits(1);
    let depth = controller.metric(r#"workqueue_depth{name="serviceaccount_tokens_secret""#);
    assert_eq!(depth as usize, NAMESPACES_USED * EACH - 1);
}
