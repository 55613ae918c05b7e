//! A write takes effect, and the controller never learns of it.

use crate::support::*;

/// Gives each controller a write to make, and checks afterwards that each was made exactly once.
fn scene<'a>(cluster: &'a Cluster) -> (Namespace<'a>, impl Fn(&Namespace<'_>)) {
    let ns = cluster.namespace();
    ns.account("a", &[]);
    ns.secret("s", "a");
    ns.create(SECRETS, with_data(token_secret("orphan", "nobody"), &[("token", "x")]));
    let audit = cluster.audit_from_now();
    (ns, move |ns| {
        ns.working_token("s", "a");
        ns.wait_until_gone(SECRETS, "orphan");
        ns.wait_for(ACCOUNTS, "default", |_| true);
        ns.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
        wait::until("each write to have been applied once", || {
            let applied =
                audit.ours().into_iter().filter(|write| write.is_write() && write.code() < 300);
            let applied = applied
                .filter(|write| write.namespace() == ns.name && write.resource() != "events");
            let mut applied = Vec::from_iter(applied.map(|write| write.action()));
            applied.sort();
            applied
                == [
                    "create configmaps",
                    "create serviceaccounts",
                    "delete secrets",
                    "update secrets",
                ]
        });
    })
}

fn in_namespace(ns: &Namespace<'_>) -> impl Fn(&Call) -> bool + use<> {
    let name = ns.name.clone();
    move |call| call.is_work() && call.namespace == name
}

#[test]
fn a_write_whose_reply_is_lost_is_not_applied_twice() {
    let cluster = Cluster::take();
    let (proxy, (ns, check)) = (Proxy::start(&cluster), scene(&cluster));
    let lost = proxy.on(in_namespace(&ns), Fault::LoseReply);
    let controller = cluster.replica(proxy.port, &[]);
    lost.wait_for_hits(4);
    cluster.settle(&controller);
    controller.wait_for_metric("failing_keys", |failing| failing == 0.);
    check(&ns);
    controller.wait_for_log("got no reply to the deletion of a token Secret");
}

#[test]
fn a_kill_after_any_write_leads_to_the_same_end() {
    let cluster = Cluster::take();
    let proxy = Proxy::start(&cluster);
    for writes in 1..=4 {
        let (ns, check) = scene(&cluster);
        let allowed =
            Vec::from_iter((0..writes).map(|_| proxy.nth(1, in_namespace(&ns), Fault::HoldReply)));
        let the_rest = proxy.on(in_namespace(&ns), Fault::Reply(503, "not now".into()));
        let doomed = cluster.replica(proxy.port, &["--leader-elect=false"]);
        allowed.iter().for_each(|write| write.wait_for_hits(1));
        drop(doomed);
        drop((allowed, the_rest));
        let _successor = cluster.controller(&["--leader-elect=false"]);
        check(&ns);
    }
}

#[test]
fn a_kill_between_the_cleaners_deletion_and_the_reference_removal_leaves_it_to_the_standby() {
    let cluster = Cluster::take();
    let flags = [&QUICK_LEASE[..], &QUICK_CLEANER].concat();
    let ((proxy, doomed), ns) = (cluster.proxied(&flags), cluster.namespace());
    ns.abandoned("s");
    let _standby = cluster.replica(cluster.port, &flags);
    let removal = proxy.each("update", "serviceaccounts", Fault::Reply(503, "not now".into()));
    track_since(&cluster.api, &days_ago(1000));
    removal.wait_for_hits(1);
    drop(doomed);
    ns.wait_for(ACCOUNTS, "s", |account| listed_secrets(account).is_empty());
}
