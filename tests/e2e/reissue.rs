use crate::support::*;

fn reissue(cluster: &Cluster, ns: &Namespace<'_>, flags: &[&str]) -> Run {
    cluster.cli(&[&["reissue", "-n", &ns.name], flags].concat())
}

/// Two dead tokens, a marked one and a working one, the last two under a key that is being retired.
fn scene<'a>(cluster: &'a Cluster) -> (Namespace<'a>, [String; 4]) {
    let ns = cluster.namespace();
    ns.account("a", &[]);
    cluster.fill_with_untrusted_key(&ns, &[("dropped-key", "a")]);
    let controller = cluster.controller(&[&cluster.key_flag(&cluster.options.other_keys[0])]);
    ["marked", "working"].into_iter().for_each(|secret| drop(ns.filled(secret, "a")));
    ns.patch(SECRETS, "marked", labelled(json!({ INVALID_SINCE: days_ago(1) })));
    ns.create(SECRETS, with_data(token_secret("junk", "a"), &[("token", "junk")]));
    cluster.settle(&controller);
    controller.stop();
    let tokens = tokens(&ns);
    (ns, tokens)
}

fn tokens(ns: &Namespace<'_>) -> [String; 4] {
    ["dropped-key", "junk", "marked", "working"].map(|secret| ns.token(secret))
}

#[test]
fn our_controller_swaps_each_token_in_one_write_and_only_once_confirmed() {
    let cluster = Cluster::take();
    let (ns, before) = scene(&cluster);
    let _controller = cluster.controller(&[]);
    let changes = cluster.api.watch(SECRETS, &ns.name, "");
    reissue(&cluster, &ns, &[]).exits(2).says("--dead");
    reissue(&cluster, &ns, &["--dead"]).exits(2).says("junk").says("--yes");
    assert_eq!(tokens(&ns), before);

    let repaired = reissue(&cluster, &ns, &["--dead", "--yes"]).exits(0);
    assert!(!repaired.stdout.contains("marked") && !repaired.stderr.contains("Warning"));
    assert_eq!(tokens(&ns)[2..], before[2..]);
    assert!(
        cluster
            .api
            .list(SECRETS, &ns.name, "")
            .iter()
            .all(|secret| label(secret, LAST_USED).is_none())
    );
    ns.wait_for_event("junk", "Reissued", "on request");

    reissue(&cluster, &ns, &["--key-id=mistyped", "--yes"]).exits(1).says("no such key");
    reissue(&cluster, &ns, &["--key-id", &key_id(&ns.token("junk")), "--yes"])
        .exits(1)
        .says("switch keys first");
    reissue(&cluster, &ns, &["--key-id", &key_id(&before[3]), "--yes"])
        .exits(0)
        .says("copies of the current token will stop");
    for secret in ["dropped-key", "junk", "working"] {
        assert_eq!(segment(&ns.working_token(secret, "a"), 0)["alg"], "RS256");
    }
    ns.wait_until_refused(&before[3]);
    assert!(label(&ns.get(SECRETS, "marked"), INVALID_SINCE).is_some());

    ns.delete(SECRETS, "working");
    let versions = Vec::from_iter(changes.take_while(|change| change["type"] != "DELETED"));
    assert!(
        versions.len() >= 8
            && versions.iter().all(|change| !data(&change["object"], "token").is_empty())
    );
}

#[test]
fn it_is_no_way_to_revoke_whether_or_not_the_lease_names_the_key() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    for (secret, election) in [("elected", "--leader-elect"), ("alone", "--leader-elect=false")] {
        let controller = cluster.controller(&[election]);
        let token = ns.filled(secret, "default");
        reissue(&cluster, &ns, &[secret, "--yes", election])
            .exits(1)
            .says("delete the Secret")
            .says("a new name");
        assert_eq!(ns.working_token(secret, "default"), token);
        assert!(
            !ns.get(SECRETS, secret)["metadata"]["annotations"].to_string().contains("reissue")
        );
        controller.stop();
    }
    ns.wait_for_event("alone", "ReissueRefused", "delete the Secret");
}

#[test]
fn under_the_stock_controller_it_touches_dead_tokens_alone() {
    let cluster = Cluster::take();
    let (ns, before) = scene(&cluster);
    let _stock = stock::start(&cluster, &[]);
    ns.filled("started", "a");
    let all = ["dropped-key", "junk", "marked", "working", "--yes", "--timeout=3s"];
    let outcome = reissue(&cluster, &ns, &all).exits(1).says("No sa-controller-manager");
    assert_eq!(outcome.stdout.matches("refuse: it is not dead").count(), 2);
    assert!(!outcome.stdout.contains("stop working") && !outcome.stderr.contains("Warning"));
    assert_eq!(tokens(&ns)[2..], before[2..]);
    ["dropped-key", "junk"].into_iter().for_each(|secret| drop(ns.working_token(secret, "a")));
    assert!(
        cluster
            .api
            .list(SECRETS, &ns.name, "")
            .iter()
            .all(|secret| !secret["metadata"]["annotations"].to_string().contains("reissue"))
    );
}

#[test]
fn what_cannot_be_repaired_or_confirmed_is_refused() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    let junk = |secret, account| with_data(token_secret(secret, account), &[("token", "junk")]);
    let before = [
        junk("plain", "a"),
        junk("orphan", "nobody"),
        merged(junk("frozen", "a"), json!({ "immutable": true })),
    ]
    .map(|secret| ns.create(SECRETS, secret));
    let user = cluster.user_allowed(json!([{ "apiGroups": [""], "resources": ["secrets", "serviceaccounts"], "verbs": ["get", "list", "update"] }]));
    reissue(&cluster, &ns, &["--dead", "--yes", "--as", &user])
        .exits(1)
        .says("immutable")
        .says("AccountMissing")
        .says("tokenreviews");
    assert!(before.iter().all(|secret| ns.get(SECRETS, name(secret)) == *secret));
}

#[test]
fn a_secret_is_not_emptied_while_our_controller_leads_but_cannot_sign() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    let controller = cluster.controller(&[&cluster.key_flag(&SigningKey::p256())]);
    ns.wait_for(ACCOUNTS, "default", |_| true);
    ns.create(SECRETS, with_data(token_secret("junk", "default"), &[("token", "junk")]));
    reissue(&cluster, &ns, &["--dead", "--yes", "--timeout=1s"]).exits(1).says("cannot sign");
    assert_eq!(ns.token("junk"), "junk");
    controller.stop();

    let _without_tokens = cluster.controller(&["--controllers=*,-serviceaccount-token"]);
    let _stock = stock::start(&cluster, &["--controllers=serviceaccount-token"]);
    ns.filled("started", "default");
    reissue(&cluster, &ns, &["--dead", "--yes", "--timeout=3s"]).exits(0);
    ns.working_token("junk", "default");
}

#[test]
fn a_request_whose_reply_is_lost_is_still_taken_back() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    let controller = cluster.controller(&[]);
    let token = ns.filled("working", "default");
    controller.stop();
    let proxy = Proxy::start(&cluster);
    let lost = proxy.on(Call::is_work, Fault::LoseReply);
    let kubeconfig = flag("kubeconfig", cluster.admin_kubeconfig_at(proxy.port));
    reissue(
        &cluster,
        &ns,
        &["working", "--yes", "--timeout=1s", "--leader-elect=false", &kubeconfig],
    )
    .exits(1)
    .says("not reissued:");
    assert_eq!(lost.hits(), 2);
    assert!(!ns.get(SECRETS, "working")["metadata"]["annotations"].to_string().contains("reissue"));
    assert_eq!(ns.token("working"), token);
}

#[test]
fn a_token_for_another_audience_is_not_taken_for_dead() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    let token = cluster.api.request_token(&ns.name, "a", &json!({ "audiences": ["vault"] }));
    ns.create(SECRETS, with_data(token_secret("vault", "a"), &[("token", &token)]));
    reissue(&cluster, &ns, &["--dead", "--yes"]).exits(0).says("No token matches");
    assert_eq!(ns.token("vault"), token);
}

#[test]
fn a_new_token_that_does_not_work_either_is_no_success() {
    let cluster = Cluster::take();
    let ns = cluster.namespace();
    ns.account("a", &[]);
    let wrong_key = cluster.key_flag(&SigningKey::rsa());
    let _stock = stock::start(&cluster, &[&wrong_key, "--controllers=serviceaccount-token"]);
    ns.filled("same", "a");
    ns.create(SECRETS, with_data(token_secret("junk", "a"), &[("token", "junk")]));
    reissue(&cluster, &ns, &["junk", "--yes", "--timeout=3s"])
        .exits(1)
        .says("does not work either");
    reissue(&cluster, &ns, &["same", "--yes", "--timeout=3s"]).exits(1).says("the same dead token");
}

#[test]
fn no_signal_leaves_a_request_behind_even_with_a_write_under_way() {
    let cluster = Cluster::take();
    let (proxy, ns) = (Proxy::start(&cluster), cluster.namespace());
    ns.account("a", &[]);
    ns.create(SECRETS, with_data(token_secret("junk", "a"), &[("token", "junk")]));
    let kubeconfig = flag("kubeconfig", cluster.admin_kubeconfig_at(proxy.port));
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        let request = proxy.nth(1, Call::is_work, Fault::HoldReply);
        let flags = ["reissue", "-n", &ns.name, "junk", "--yes", "--timeout=1h", &kubeconfig];
        let mut command = sa_testkit::process::Process::spawn(tools::product().args(flags));
        request.wait_for_hits(1);
        command.signal(signal);
        drop(request);
        assert_eq!(command.wait().code(), Some(1));
        let secret = ns.get(SECRETS, "junk");
        assert!(!secret["metadata"]["annotations"].to_string().contains("reissue"));
        assert_eq!(data(&secret, "token"), "junk");
    }
}
