use sa_testkit::audit::AuditLog;

use crate::support::*;

/// Work writes by either controller, once five renewals of the Lease have passed.
fn writes_during_a_wait(cluster: &Cluster) -> usize {
    let audit = cluster.audit_from_now();
    cluster.await_renewals(5);
    work_writes(&audit)
}

fn work_writes(audit: &AuditLog) -> usize {
    let is_work = |resource: &str| ["secrets", "configmaps", "serviceaccounts"].contains(&resource);
    audit
        .entries()
        .iter()
        .filter(|entry| {
            (entry.is_ours() || entry.is_stock()) && entry.is_write() && is_work(entry.resource())
        })
        .count()
}

#[test]
fn stock_then_both_then_ours_then_stock_again_keeps_every_token() {
    let cluster = Cluster::take();
    let mut issued = Vec::new();
    let mut stage = || {
        let ns = cluster.namespace();
        ns.account("a", &["listed"]);
        for secret in ["listed", "manual"] {
            issued.push((ns.name.clone(), secret, ns.filled(secret, "a")));
        }
        ns.account("doomed", &[]);
        ns.filled("doomed", "doomed");
        ns.delete(ACCOUNTS, "doomed");
        ns.wait_until_gone(SECRETS, "doomed");
        ns.wait_for(ACCOUNTS, "default", |_| true);
        ns.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    };
    // The same CA, saved by another editor.
    let resaved = flag(
        "root-ca-file",
        cluster.new_file(cluster.authority.pem().trim_end().replace('\n', "\r\n")),
    );

    let stock = stock::start(&cluster, &stock::RATE_LIMIT_LIFTED);
    stage();
    let ours = cluster.controller(&[&QUICK_LEASE[..], &[&resaved]].concat());
    stage();
    wait::until("the overlap to fall silent", || writes_during_a_wait(&cluster) == 0);
    assert_eq!(ours.metric("write_fights_total"), 0.);

    drop(stock);
    let without_ours =
        "--controllers=bootstrapsigner,-serviceaccount-controller,-serviceaccount-token-controller";
    let rest_of_stock =
        stock::start(&cluster, &[without_ours, "--service-account-private-key-file="]);
    stage();
    drop(rest_of_stock);
    ours.stop();
    let _stock = stock::start(&cluster, &stock::RATE_LIMIT_LIFTED);
    stage();

    assert_eq!(issued.len(), 8);
    for (namespace, secret, token) in issued {
        assert_eq!(cluster.existing(&namespace).working_token(secret, "a"), token);
    }
}

#[test]
fn a_real_disagreement_over_the_ca_backs_off_and_names_the_rival() {
    let cluster = Cluster::take();
    let different = flag(
        "root-ca-file",
        cluster.new_file(cluster.authority.pem() + &Authority::generate().pem()),
    );
    let (controller, ns) =
        (cluster.controller(&[&QUICK_LEASE[..], &[&different]].concat()), cluster.namespace());
    let token = ns.filled("s", "default");
    let _stock = stock::start(&cluster, &stock::RATE_LIMIT_LIFTED);
    for object in [ROOT_CA, "s"] {
        ns.wait_for_event(object, "WriteFight", "\"kube-controller-manager\"");
    }
    assert!(controller.metric(r#"write_fights_total{manager="kube-controller-manager""#) >= 2.);

    let (audit, started) = (cluster.audit_from_now(), std::time::Instant::now());
    cluster.await_renewals(10);
    // Each of our repairs is answered by one of theirs.
    assert!(work_writes(&audit) as u64 <= 2 * (6 + started.elapsed().as_secs()));
    assert_eq!(ns.working_token("s", "default"), token);
}
