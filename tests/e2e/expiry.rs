use chrono::{TimeDelta, Utc};

use crate::support::*;

fn is_disabled(secret: &Value) -> bool {
    label(secret, INVALID_SINCE).is_some()
}

#[test]
fn a_token_is_refused_from_its_moment_and_revived_by_a_later_date() {
    let cluster = Cluster::take();
    let (_controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let token = ns.filled("s", "default");
    ns.annotate("s", EXPIRES, days_ago(-3));
    ns.wait_for_event("s", "Expiring", "within 3 days");
    let end = Utc::now() + TimeDelta::seconds(3);
    ns.annotate("s", EXPIRES, end.to_rfc3339());
    let disabled = ns.wait_for(SECRETS, "s", is_disabled);
    assert!(Utc::now() >= end);
    assert_eq!(data(&disabled, "token"), token);
    ns.wait_until_refused(&token);
    ns.wait_for_event("s", "Expired", "To revive it");

    ns.annotate("s", EXPIRES, days_ago(-30));
    assert_eq!(ns.working_token("s", "default"), token);
    let item = cluster.cli(&["audit", "-n", &ns.name, "-o=json"]).exits(0).item("s");
    let expires_at = format!("{}T00:00:00Z", days_ago(-30));
    assert_eq!([&item["lifespan"], &item["expiresAt"]], ["expiring", &expires_at]);
    cluster.cli(&["inspect", "-n", &ns.name, "s"]).exits(0).says(&expires_at);
}

#[test]
fn a_bad_date_changes_nothing_and_anothers_label_is_never_removed() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    ["typo", "marked", "retired"].into_iter().for_each(|secret| drop(ns.filled(secret, "default")));
    ns.annotate("typo", EXPIRES, "31/01/2020");
    ns.wait_for_event("typo", "BadExpiry", "will not expire");
    ns.patch(SECRETS, "marked", labelled(json!({ INVALID_SINCE: days_ago(0) })));
    ns.annotate("retired", EXPIRES, days_ago(1));
    ns.wait_for(SECRETS, "retired", is_disabled);
    cluster.cli(&["retire", "-n", &ns.name, "retired", "--yes"]).exits(0);
    ["marked", "retired"]
        .into_iter()
        .for_each(|secret| ns.annotate(secret, EXPIRES, days_ago(-30)));
    cluster.settle(&controller);
    assert_eq!(
        ["typo", "marked", "retired"].map(|it| is_disabled(&ns.get(SECRETS, it))),
        [false, true, true]
    );
}

#[test]
fn on_a_renewing_secret_it_cuts_the_last_token_short_and_ends_the_renewals() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let end = annotated(json!({ EXPIRES: (Utc::now() + TimeDelta::hours(2)).to_rfc3339() }));
    ns.create(SECRETS, renewing(merged(token_secret("s", "default"), end), "24h"));
    assert!((7000..7300).contains(&life(&ns.renewed("s", "")).unwrap()));

    ns.annotate("s", EXPIRES, days_ago(1));
    ns.wait_for(SECRETS, "s", is_disabled);
    let expired = cluster.age(&ns, "s", 8000);
    cluster.settle(&controller);
    assert_eq!(ns.token("s"), expired);
    assert_eq!(controller.metric("renewals_overdue"), 0.);
    let item =
        cluster.cli(&["audit", "-n", &ns.name, "-o=json", "--fail-on=dead"]).exits(0).item("s");
    assert_eq!([&item["reason"], &item["disabledBy"]], ["Invalidated", "expiry"]);

    ns.annotate("s", EXPIRES, days_ago(-30));
    assert_eq!(life(&ns.working_token("s", "default")), Some(86_400));
}
