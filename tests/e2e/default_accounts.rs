use crate::support::*;

#[test]
fn old_and_new_namespaces_get_a_bare_default_account() {
    let cluster = Cluster::take();
    let old = cluster.namespace();
    let _controller = cluster.controller(&[]);
    for ns in [old, cluster.namespace()] {
        let created = ns.wait_for(ACCOUNTS, "default", |_| true);
        assert_eq!(
            Vec::from_iter(created.as_object().unwrap().keys()),
            ["apiVersion", "kind", "metadata"]
        );
        assert!(
            created["metadata"]["labels"].is_null() && created["metadata"]["annotations"].is_null()
        );
    }
}

#[test]
fn a_deleted_default_account_returns_with_a_new_uid() {
    let cluster = Cluster::take();
    let (_controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let first = ns.wait_for(ACCOUNTS, "default", |_| true);
    ns.delete(ACCOUNTS, "default");
    ns.wait_for(ACCOUNTS, "default", |second| uid(second) != uid(&first));
}

#[test]
fn an_existing_default_account_is_left_alone_whatever_happens_around_it() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.create(
        ACCOUNTS,
        held(merged(named("default"), json!({ "automountServiceAccountToken": false }))),
    );
    ns.delete(ACCOUNTS, "default");
    ns.account("other", &[]);
    let audit = cluster.audit_from_now();
    let controller = cluster.controller(&[]);
    // Until the watch shows the CA's copy, an edit of the namespace would have it created again.
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    cluster.settle(&controller);
    cluster.api.patch(NAMESPACES, "", &ns.name, &labelled(json!({ "edited": "yes" })));
    ns.delete(ACCOUNTS, "other");
    cluster.settle(&controller);
    assert_eq!(audit.our_writes(&ns.name), ["create configmaps"]);
}

#[test]
fn a_terminating_or_removed_namespace_is_given_nothing() {
    let cluster = Cluster::take();
    let early = cluster.namespace();
    early.terminate();
    let audit = cluster.audit_from_now();
    let controller = cluster.controller(&[]);
    cluster.api.patch(NAMESPACES, "", &early.name, &labelled(json!({ "edited": "yes" })));
    let (late, removed) = (cluster.namespace(), cluster.namespace());
    late.account("other", &[]);
    cluster.settle(&controller);
    assert!(audit.our_writes(&early.name).is_empty());

    late.terminate();
    removed.terminate();
    cluster.settle(&controller);
    let audit = cluster.audit_from_now();
    for (kind, name) in [(ACCOUNTS, "default"), (ACCOUNTS, "other"), (CONFIG_MAPS, ROOT_CA)] {
        late.delete(kind, name);
    }
    cluster.remove_namespace(&removed.name);
    cluster.settle(&controller);
    assert!(audit.our_writes(&late.name).is_empty() && audit.our_writes(&removed.name).is_empty());
}

#[test]
fn hardening_applies_to_new_default_accounts_only() {
    let cluster = Cluster::take();
    let old = cluster.namespace();
    let before = old.create(ACCOUNTS, named("default"));
    let controller = cluster.controller(&[
        "--default-service-account-automount=false",
        "--default-service-account-image-pull-secrets=one,two",
    ]);
    let new = cluster.namespace();
    new.wait_for(ACCOUNTS, "default", |_| true);
    let admitted = create_pod(&new, "p", json!({}));
    assert_eq!(admitted["spec"]["imagePullSecrets"], json!([{ "name": "one" }, { "name": "two" }]));
    assert!(admitted["spec"]["volumes"].is_null());
    cluster.settle(&controller);
    assert_eq!(old.get(ACCOUNTS, "default"), before);
}
