//! An operator changes the wrong file, or the right one wrongly, under a running process.

use crate::support::*;

const HELD: &str = "ca_held";

fn holds_everywhere(cluster: &Cluster, old: &Namespace<'_>, ca: &str) {
    let new = cluster.namespace();
    new.filled("s", "default");
    for ns in [old, &new] {
        ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"]["ca.crt"] == ca);
        ns.wait_for(SECRETS, "s", |secret| data(secret, "ca.crt") == ca);
    }
}

#[test]
fn a_running_process_stays_with_the_context_and_server_that_it_started_on() {
    let (dev, prod) = (Cluster::take(), Cluster::take());
    let config = |cluster: &Cluster| {
        cluster.kubeconfig_json(cluster.port, json!({ "token": cluster.controller_token() }))
    };
    let mut both = config(&dev);
    let other: Value =
        serde_json::from_str(&config(&prod).to_string().replace("\"local\"", "\"prod\"")).unwrap();
    for list in ["contexts", "clusters", "users"] {
        both[list].as_array_mut().unwrap().push(other[list][0].clone());
    }
    let file = dev.new_file(both.to_string());
    let (controller, audit) =
        (dev.controller(&[&flag("kubeconfig", &file)]), prod.audit_from_now());

    both["current-context"] = "prod".into();
    both["users"][0]["user"]["token"] = dev.controller_token().into();
    replace_file(&file, both.to_string());
    controller.wait_for_metric(r#"reloads_total{file="kubeconfig",result="success""#, |count| {
        count == 1.
    });
    dev.settle(&controller);

    replace_file(&file, config(&prod).to_string());
    controller.wait_for_log("no longer leads to");
    dev.settle(&controller);
    assert!(audit.ours().is_empty());
}

#[test]
fn a_kubeconfig_that_stops_working_does_not_replace_the_one_that_works() {
    let cluster = Cluster::take();
    let good =
        cluster.kubeconfig_json(cluster.port, json!({ "token": cluster.controller_token() }));
    let file = cluster.new_file(good.to_string());
    let controller = cluster.controller(&[&flag("kubeconfig", &file)]);
    let slips = [
        ("/users/0/user/token", "mistyped".into()),
        ("/users/0/user/token", String::new()),
        ("/clusters/0/cluster/certificate-authority-data", encode(Authority::generate().pem())),
    ];
    for ((field, value), failures) in slips.into_iter().zip([1., 2., 3.]) {
        let mut bad = good.clone();
        *bad.pointer_mut(field).unwrap() = value.into();
        replace_file(&file, bad.to_string());
        controller
            .wait_for_metric(r#"reloads_total{file="kubeconfig",result="failure""#, |count| {
                count == failures
            });
        cluster.settle(&controller);
    }
}

#[test]
fn an_unrelated_ca_is_held_on_a_reload_and_at_a_start_unless_it_is_allowed() {
    let cluster = Cluster::new(Options::default());
    let (right, wrong) = (cluster.authority.pem(), Authority::generate().pem());
    let file = cluster.new_file(&right);
    let ca_flag = flag("root-ca-file", &file);
    let (controller, ns) = (cluster.controller(&[&ca_flag]), cluster.namespace());
    ns.filled("s", "default");
    cluster.settle(&controller);

    replace_file(&file, &wrong);
    controller.wait_for_log("holding back the CA");
    holds_everywhere(&cluster, &ns, &right);
    controller.stop();

    let controller = cluster.controller(&[&ca_flag]);
    holds_everywhere(&cluster, &ns, &right);
    assert_eq!(controller.metric(HELD), 1.);
    controller.stop();

    // Without the publisher it may not read the ConfigMaps, and goes by the Secrets.
    let controller = cluster.controller(&[&ca_flag, "--controllers=serviceaccount-token"]);
    ns.filled("new", "default");
    controller.wait_until_idle();
    assert_eq!((controller.metric(HELD), data(&ns.get(SECRETS, "s"), "ca.crt")), (1., right));
    controller.stop();

    let _controller = cluster.controller(&[&ca_flag, "--allow-unverified-root-ca"]);
    holds_everywhere(&cluster, &ns, &wrong);
}

#[test]
fn a_held_ca_is_published_once_the_server_has_a_certificate_from_it() {
    let cluster = Cluster::new(Options::default());
    let (old, new) = (cluster.authority.pem(), Authority::generate());
    let (proxy, file, both) = (Proxy::start(&cluster), cluster.new_file(&old), old + &new.pem());
    let mut kubeconfig =
        cluster.kubeconfig_json(proxy.port, json!({ "token": cluster.controller_token() }));
    kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"] = encode(&both).into();
    let flags =
        [flag("kubeconfig", cluster.new_file(kubeconfig.to_string())), flag("root-ca-file", &file)];
    let (controller, ns) = (cluster.controller(&[&flags[0], &flags[1]]), cluster.namespace());
    ns.filled("s", "default");

    replace_file(&file, &both);
    holds_everywhere(&cluster, &ns, &both);
    replace_file(&file, new.pem());
    controller.wait_for_metric(HELD, |held| held == 1.);
    // A server whose own certificate goes bad is no reason to let it through.
    proxy.present(&Authority::generate().issue("proxy"));
    let tried = proxy.connections();
    wait::until("two more tries", || proxy.connections() >= tried + 2);
    holds_everywhere(&cluster, &ns, &both);
    proxy.present(&new.issue("proxy"));
    holds_everywhere(&cluster, &ns, &new.pem());
    assert_eq!(controller.metric(HELD), 0.);

    // Now neither bundle verifies the server, as when it has another certificate for Pods.
    let unrelated = Authority::generate().pem();
    proxy.present(&cluster.authority.issue("proxy"));
    replace_file(&file, &unrelated);
    holds_everywhere(&cluster, &ns, &unrelated);
}

#[test]
fn a_key_that_the_server_will_not_judge_never_replaces_a_trusted_one() {
    let cluster = Cluster::take();
    let file = cluster.new_file(&cluster.key.private);
    let ((proxy, _controller), ns) =
        (cluster.proxied(&[&flag(KEY_FLAG, &file)]), cluster.namespace());
    let trusted = key_id(&ns.filled("before", "default"));
    for code in [403, 429, 503] {
        let reviews = proxy.each("create", "tokenreviews", Fault::Reply(code, "no".into()));
        replace_file(&file, SigningKey::p256().private);
        reviews.wait_for_hits(5);
        assert_eq!(key_id(&ns.filled(&format!("after-{code}"), "default")), trusted);
    }
}

#[test]
fn failing_reviews_at_a_start_hold_fills_and_say_why() {
    let cluster = Cluster::take();
    let (proxy, ns) = (Proxy::start(&cluster), cluster.namespace());
    let _reviews = proxy.each("create", "tokenreviews", Fault::Reply(503, "unwell".into()));
    let controller = cluster.replica(proxy.port, &[&cluster.key_flag(&SigningKey::p256())]);
    ns.secret("s", "default");
    ns.wait_for_event("s", "Unverified", "has not said");
    controller.wait_for_log("not using it yet");
    assert!(data(&ns.get(SECRETS, "s"), "token").is_empty());
}

#[test]
fn one_refused_review_is_logged_and_tried_again() {
    let cluster = Cluster::take();
    let (proxy, ns) = (Proxy::start(&cluster), cluster.namespace());
    ns.account("a", &[]);
    cluster.fill_with_untrusted_key(&ns, &[("dropped-key", "a")]);
    let _once =
        proxy.nth(1, |call| call.is("create", "tokenreviews"), Fault::Reply(403, "no".into()));
    let controller = cluster.replica(proxy.port, &[]);
    wait::until("the dead token to be reported", || !ns.events("dropped-key").is_empty());
    controller.wait_for_log("may not create a TokenReview");
}

#[test]
fn a_key_that_leaves_the_jwks_stops_signing_even_if_no_review_can_be_had() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    ns.filled("before", "default");
    let faults = [
        proxy.each("create", "tokenreviews", Fault::Reply(403, "no".into())),
        proxy.on(|call| call.resource == "jwks", Fault::Reply(200, r#"{"keys":[]}"#.into())),
    ];
    controller.wait_for_metric(r#"signing_key_trust{state="unknown""#, |unknown| unknown == 1.);
    ns.secret("after", "default");
    ns.wait_for_event("after", "Unverified", "has not said");
    drop(faults);
    ns.working_token("after", "default");
}
