use crate::support::*;

const DESCRIPTION: &str = "kubernetes.io/description";

fn published(ns: &Namespace<'_>, ca: &str) -> Value {
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"] == json!({ "ca.crt": ca }))
}

fn copy(ca: &str) -> Value {
    merged(named(ROOT_CA), json!({ "data": { "ca.crt": ca } }))
}

#[test]
fn the_ca_is_published_and_returns_after_any_damage() {
    let cluster = Cluster::take();
    let (_controller, ns, ca) =
        (cluster.controller(&[]), cluster.namespace(), cluster.authority.pem());
    assert!(
        text(&published(&ns, &ca)["metadata"]["annotations"][DESCRIPTION])
            .starts_with("Contains a CA bundle")
    );
    ns.delete(CONFIG_MAPS, ROOT_CA);
    published(&ns, &ca);

    let theirs = json!({ "metadata": { "labels": { "a": "b" }, "annotations": { "c": "d" } }, "binaryData": { "e": "Zg==" } });
    ns.patch(CONFIG_MAPS, ROOT_CA, theirs);
    for damage in [json!({ "extra": "x" }), json!({ "ca.crt": "other" }), Value::Null] {
        ns.patch(CONFIG_MAPS, ROOT_CA, json!({ "data": damage }));
        let repaired = published(&ns, &ca);
        assert_eq!(
            [
                &repaired["metadata"]["labels"]["a"],
                &repaired["metadata"]["annotations"]["c"],
                &repaired["binaryData"]["e"]
            ],
            ["b", "d", "Zg=="]
        );
    }
}

#[test]
fn a_missing_description_is_added_once_and_any_other_stands() {
    let cluster = Cluster::take();
    let (bare, described, ca) = (cluster.namespace(), cluster.namespace(), cluster.authority.pem());
    bare.create(CONFIG_MAPS, copy(&ca));
    let own_words =
        described.create(CONFIG_MAPS, merged(copy(&ca), annotated(json!({ DESCRIPTION: "ours" }))));
    let audit = cluster.audit_from_now();
    let controller = cluster.controller(&[]);
    bare.wait_for(CONFIG_MAPS, ROOT_CA, |found| {
        found["metadata"]["annotations"][DESCRIPTION].is_string()
    });
    bare.create(CONFIG_MAPS, named("other"));
    bare.patch(CONFIG_MAPS, "other", json!({ "data": { "ca.crt": "x" } }));
    bare.delete(CONFIG_MAPS, "other");
    cluster.settle(&controller);
    assert_eq!(
        Vec::from_iter(
            audit.our_writes(&bare.name).into_iter().filter(|write| write.ends_with("configmaps"))
        ),
        ["update configmaps"]
    );
    assert_eq!(described.get(CONFIG_MAPS, ROOT_CA), own_words);
}

#[test]
fn an_immutable_wrong_copy_is_reported_and_not_retried() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.create(CONFIG_MAPS, merged(copy("wrong"), json!({ "immutable": true })));
    let audit = cluster.audit_from_now();
    let controller = cluster.controller(&[]);
    ns.wait_for_event(ROOT_CA, "Immutable", "Delete it");
    cluster.settle(&controller);
    assert!(!audit.our_writes(&ns.name).contains(&"update configmaps".into()));
}

#[test]
fn without_the_flag_the_ca_is_the_one_that_the_client_uses_even_from_a_path() {
    let cluster = Cluster::take();
    let ca = format!("# from a path\n{}", cluster.authority.pem());
    let mut kubeconfig =
        cluster.kubeconfig_json(cluster.port, json!({ "token": cluster.controller_token() }));
    let relative = cluster.new_file(&ca).file_name().unwrap().to_str().map(str::to_owned);
    kubeconfig["clusters"][0]["cluster"] = json!({ "server": format!("https://127.0.0.1:{}", cluster.port), "certificate-authority": relative });
    let flags = [
        flag("kubeconfig", cluster.new_file(kubeconfig.to_string())),
        cluster.key_flag(&cluster.key),
    ];
    let (_controller, ns) =
        (Controller::spawn(tools::product().args(flags)).ready(), cluster.namespace());
    published(&ns, &ca);
    ns.filled("s", "default");
    assert_eq!(data(&ns.get(SECRETS, "s"), "ca.crt"), ca);
}

#[test]
fn with_no_ca_at_all_secrets_keep_the_one_they_have() {
    let cluster = Cluster::take();
    let mut kubeconfig =
        cluster.kubeconfig_json(cluster.port, json!({ "token": cluster.controller_token() }));
    kubeconfig["clusters"][0]["cluster"] = json!({ "server": format!("https://127.0.0.1:{}", cluster.port), "insecure-skip-tls-verify": true });
    let flags = [
        flag("kubeconfig", cluster.new_file(kubeconfig.to_string())),
        cluster.key_flag(&cluster.key),
    ];
    run(tools::product().args(&flags), "").exits(1).says("there is no CA to publish");

    let _controller = Controller::spawn(
        tools::product().args(flags).arg("--controllers=*,-root-ca-cert-publisher"),
    )
    .ready();
    let ns = cluster.namespace();
    ns.create(SECRETS, with_data(token_secret("s", "default"), &[("ca.crt", "mine")]));
    ns.working_token("s", "default");
    assert_eq!(data(&ns.get(SECRETS, "s"), "ca.crt"), "mine");
    assert!(!ns.has(CONFIG_MAPS, ROOT_CA));
}

#[test]
fn a_changed_ca_file_reaches_every_copy_and_a_bad_one_reaches_none() {
    let cluster = Cluster::take();
    let (old, file) = (cluster.authority.pem(), cluster.new_file(cluster.authority.pem()));
    let (controller, ns) =
        (cluster.controller(&[&flag("root-ca-file", &file)]), cluster.namespace());
    let token = ns.filled("s", "default");

    let both = old.clone() + &Authority::generate().pem();
    for (failures, bad) in
        [(1., both[..both.len() - 200].to_owned()), (2., old.clone() + &cluster.key.private)]
    {
        std::fs::write(&file, bad).unwrap();
        controller.wait_for_metric(r#"reloads_total{file="ca",result="failure""#, |count| {
            count >= failures
        });
        assert_eq!(controller.metric(r#"reload_failing{file="ca""#), 1.);
        published(&cluster.namespace(), &old);
    }
    replace_file(&file, &both);
    published(&ns, &both);
    ns.wait_for(SECRETS, "s", |secret| data(secret, "ca.crt") == both);
    assert_eq!(ns.working_token("s", "default"), token);
    assert_eq!(controller.metric(r#"reload_failing{file="ca""#), 0.);
}
