use crate::support::*;

fn inspect(cluster: &Cluster, token: &str, flags: &[&str]) -> Run {
    cluster.cli_with_input(&[&["inspect", "-o=json"], flags].concat(), token)
}

#[track_caller]
fn assert_invalid(cluster: &Cluster, token: &str, reason: &str) {
    assert_eq!(inspect(cluster, token, &[]).exits(3).json()["reason"], reason);
    wait::until("the API server to agree", || cluster.api.identity(token).is_none());
}

#[test]
fn a_legacy_token_is_explained_and_judged_without_being_stamped() {
    let cluster = Cluster::take();
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let account_uid = ns.account("a", &[]);
    let token = ns.filled("s", "a");
    controller.stop();

    let report = inspect(&cluster, &format!("\u{feff}{token}\r\n"), &[]).exits(0).json();
    assert_eq!(
        report["serviceAccount"],
        json!({ "kind": "ServiceAccount", "name": "a", "uid": account_uid, "state": "Exists" })
    );
    assert_eq!(
        [&report["type"], &report["boundTo"]["name"], &report["keyID"]],
        ["legacy", "s", &key_id(&token)]
    );
    cluster.cli_with_input(&["inspect"], &token).exits(0).says("never").says("Secret s: exists");
    assert_eq!(label(&ns.get(SECRETS, "s"), LAST_USED), None);

    assert_invalid(&cluster, &forged(&token), "BadSignature");
    ns.patch(SECRETS, "s", labelled(json!({ INVALID_SINCE: days_ago(1) })));
    assert_eq!(inspect(&cluster, &token, &[]).exits(3).json()["reason"], "Invalidated");
    ns.delete(SECRETS, "s");
    assert_invalid(&cluster, &token, "Revoked");
    ns.recreate_account("a");
    assert_invalid(&cluster, &token, "AccountReplaced");
}

#[test]
fn a_bound_token_lives_as_long_as_its_object_and_a_minute_of_its_deletion() {
    let cluster = Cluster::take();
    let (ns, nodes) = (cluster.namespace(), Kind("v1", "nodes"));
    ns.account("default", &[]);
    create_pod(&ns, &ns.name, json!({}));
    ns.create(SECRETS, named(&ns.name));
    cluster.api.create(nodes, "", &named(&ns.name));
    for (kind, resource, namespace) in
        [("Pod", PODS, &*ns.name), ("Secret", SECRETS, &ns.name), ("Node", nodes, "")]
    {
        let binding =
            json!({ "boundObjectRef": { "apiVersion": "v1", "kind": kind, "name": ns.name } });
        let token = cluster.api.request_token(&ns.name, "default", &binding);
        let report = inspect(&cluster, &token, &[]).exits(0).json();
        assert_eq!(
            [&report["boundTo"]["kind"], &report["audiences"][0]],
            [kind, sa_testkit::control_plane::ISSUER]
        );
        assert!(report["expiresAt"].is_string());

        cluster.api.patch(resource, namespace, &ns.name, &held(json!({})));
        cluster.api.delete(resource, namespace, &ns.name);
        assert_eq!(
            inspect(&cluster, &token, &[]).exits(0).json()["boundTo"]["state"],
            "Terminating"
        );
        assert!(cluster.api.identity(&token).is_some());
        cluster.api.patch(resource, namespace, &ns.name, &released());
        assert_invalid(&cluster, &token, "BoundObjectGone");
    }
}

#[test]
fn with_a_jwks_file_no_cluster_is_needed_and_an_unknown_key_is_no_verdict() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    let (token, audit) =
        (cluster.api.request_token(&ns.name, "a", &json!({})), cluster.audit_from_now());
    let jwks = cluster.api.must("GET", "/openid/v1/jwks", &Value::Null);
    let offline = |token: &str, jwks: &str| {
        run(tools::product().args(["inspect", &flag("jwks", cluster.new_file(jwks))]), token)
    };
    offline(&token, &format!("\u{feff}{jwks:#}")).exits(0).says("not checked");
    offline(&forged(&token), &jwks.to_string()).exits(3).says("BadSignature");
    offline(&token, r#"{"keys":[]}"#).exits(1).says("may be a hidden one");
    offline(&token, &cluster.key.public).exits(1).says("no JWKS");
    run(tools::product().arg("inspect"), &token)
        .exits(1)
        .says("ServiceAccount a")
        .says("cannot ask the cluster");
    assert!(audit.ours().is_empty());
}

#[test]
fn a_token_of_another_cluster_is_not_shown_to_this_one() {
    let (cluster, other) = (Cluster::take(), Cluster::take());
    let ns = other.namespace();
    ns.account("a", &[]);
    let token = other.api.request_token(&ns.name, "a", &json!({}));
    let (proxy, admin) =
        (Proxy::start(&cluster), std::fs::read_to_string(cluster.admin_kubeconfig()).unwrap());
    let reviews = proxy.each("create", "tokenreviews", Fault::None);
    let kubeconfig =
        cluster.new_file(admin.replace(&format!(":{}", cluster.port), &format!(":{}", proxy.port)));
    inspect(&cluster, &token, &[&flag("kubeconfig", kubeconfig)]).exits(3).says("AccountMissing");
    assert_eq!(reviews.hits(), 0);
}

#[test]
fn input_that_is_no_token_is_told_what_it_is() {
    let inspect = |input: &str| run(tools::product().arg("inspect"), input);
    inspect("").exits(1).says("pipe a token in");
    inspect("junk").exits(3).says("three base64url parts");
    inspect(&encode("eyJhbGciOiJSUzI1NiJ9.e30.AAAA")).exits(3).says("base64 -d");
    inspect("eyJhbGciOiJSUzI1NiJ9.e30.AAAA").exits(3).says("not a ServiceAccount token");
    inspect(&"a".repeat(2 << 20)).exits(1).says("1 MiB");
}

#[test]
fn a_jwks_that_may_not_be_read_is_named_as_the_cause() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    let token = cluster.api.request_token(&ns.name, "a", &json!({}));
    let unsure = inspect(&cluster, &token, &["--as=nobody"]).exits(1).says("jwks is forbidden");
    assert!(!unsure.stderr.contains("hidden"));
}

#[test]
fn a_token_bound_to_a_kind_of_object_that_it_does_not_know_is_not_called_valid() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    let mut token = cluster.api.request_token(&ns.name, "a", &json!({}));
    let later = json!({ "kubernetes.io": { "validatingwebhookconfiguration": { "name": "gone", "uid": "1" } } });
    token = cluster.key.sign(&segment(&token, 0), &merged(segment(&token, 1), later));
    let report =
        inspect(&cluster, &token, &[]).exits(1).says("validatingwebhookconfiguration").json();
    assert_eq!([&report["valid"], &report["signature"]], [&Value::Null, &json!("Valid")]);
}
