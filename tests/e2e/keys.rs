use std::{os::unix::fs::symlink, process::Command};

use crate::support::*;

const UNTRUSTED: &str = r#"signing_key_trust{state="untrusted""#;

fn openssl(cluster: &Cluster, arguments: &[&str], key: &str) -> String {
    tools::stdout(Command::new("openssl").args(arguments).arg("-in").arg(cluster.new_file(key)))
}

/// Creates Secrets until one is signed with an algorithm, and returns its name.
fn first_signed_with(ns: &Namespace<'_>, algorithm: &str) -> String {
    wait::until_some(&format!("a token signed with {algorithm}"), || {
        let secret = format!("s{}", fastrand::u32(..));
        (segment(&ns.filled(&secret, "default"), 0)["alg"] == algorithm).then_some(secret)
    })
}

#[test]
fn every_kind_of_key_in_every_form_signs_tokens_that_the_server_accepts() {
    let cluster = Cluster::take();
    let (ns, ca, retired) =
        (cluster.namespace(), cluster.authority.pem(), SigningKey::p256().private);
    let keys = [&cluster.key].into_iter().chain(&cluster.options.other_keys);
    let published = cluster.api.must("GET", "/openid/v1/jwks", &Value::Null);
    let mut count = 0;
    for (key, algorithm) in keys.zip(["RS256", "ES256", "ES384", "ES512"]) {
        let traditional = key.traditional();
        assert!(!traditional.contains("BEGIN PRIVATE KEY"));
        let forms = [
            key.private.clone(),
            traditional.clone(),
            format!(
                "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n{traditional}{retired}"
            ),
            format!(
                "\u{feff}{}",
                openssl(&cluster, &["pkey", "-text"], &key.private).replace('\n', "\r\n")
            ),
            format!("{ca}{}{}", key.public, traditional.trim_end()),
        ];
        for form in forms {
            let (controller, secret) = (
                cluster.controller(&[&flag(KEY_FLAG, cluster.new_file(form))]),
                format!("s{count}"),
            );
            ns.secret(&secret, "default");
            let token = ns.working_token(&secret, "default");
            let expected =
                items(&published["keys"]).iter().find(|key| key["alg"] == algorithm).unwrap();
            assert_eq!(segment(&token, 0), json!({ "alg": algorithm, "kid": expected["kid"] }));
            assert_eq!(cluster.api.identity(&forged(&token)), None);
            controller.stop();
            count += 1;
        }
    }
}

#[test]
fn an_unusable_key_is_refused_with_its_cause() {
    let cluster = Cluster::take();
    let generate = |arguments: &[&str]| {
        tools::stdout(Command::new("openssl").args(["genpkey", "-algorithm"]).args(arguments))
    };
    let good = &cluster.key.private;
    let utf16: Vec<u8> = good.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases = [
        (generate(&["ed25519"]) + good, "unsupported kind"),
        (generate(&["rsa", "-pkeyopt", "rsa_keygen_bits:1024"]), "2048 to 8192"),
        (generate(&["ec", "-pkeyopt", "ec_paramgen_curve:P-224"]), "P-256"),
        (openssl(&cluster, &["pkey", "-aes128", "-passout", "pass:word"], good), "encrypted"),
        (
            openssl(&cluster, &["rsa", "-traditional", "-aes128", "-passout", "pass:word"], good),
            "encrypted",
        ),
        (cluster.key.public.clone(), "not sa.pub"),
        (good[..good.len() / 2].into(), "cut short"),
        (encode(good), "decode it first"),
        (String::new(), "empty"),
    ];
    for (content, cause) in
        cases.map(|(text, cause)| (text.into_bytes(), cause)).into_iter().chain([(utf16, "UTF-16")])
    {
        let file = cluster.new_file(content);
        cluster.cli(&[&flag(KEY_FLAG, &file)]).exits(1).says(file.to_str().unwrap()).says(cause);
    }
}

#[test]
fn a_key_swapped_as_in_a_secret_volume_signs_new_tokens_and_leaves_old_ones() {
    let cluster = Cluster::take();
    let volume = sa_testkit::process::scratch();
    let mount = |version: &str, key: &str| {
        std::fs::create_dir(volume.path().join(version)).unwrap();
        std::fs::write(volume.path().join(version).join("sa.key"), key).unwrap();
        symlink(version, volume.path().join("..data_tmp")).unwrap();
        std::fs::rename(volume.path().join("..data_tmp"), volume.path().join("..data")).unwrap();
    };
    mount("..1", &cluster.key.private);
    symlink("..data/sa.key", volume.path().join("sa.key")).unwrap();
    let (controller, ns) =
        (cluster.controller(&[&flag(KEY_FLAG, volume.path().join("sa.key"))]), cluster.namespace());
    let old = ns.filled("old", "default");

    let next = &cluster.options.other_keys[0].private;
    mount("..2", &next[..100]);
    controller.wait_for_metric(r#"reload_failing{file="key""#, |failing| failing == 1.);
    assert_eq!(key_id(&ns.filled("meanwhile", "default")), key_id(&old));

    mount("..3", next);
    ns.working_token(&first_signed_with(&ns, "ES256"), "default");
    assert_eq!(ns.working_token("old", "default"), old);
    assert_eq!(controller.metric(r#"reloads_total{file="key",result="success""#), 1.);
}

#[test]
fn an_untrusted_key_holds_fills_alone_until_the_server_trusts_it() {
    let cluster = Cluster::new(Options::default());
    let key = SigningKey::p256();
    let (controller, ns) = (cluster.controller(&[&cluster.key_flag(&key)]), cluster.namespace());
    ns.secret("s", "default");
    ns.create(SECRETS, with_data(token_secret("orphan", "nobody"), &[("token", "x")]));
    ns.wait_for_event("s", "KeyUntrusted", "--service-account-key-file");
    ns.wait_until_gone(SECRETS, "orphan");
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    controller.wait_for_log("does not trust the signing key");
    assert_eq!(
        [
            controller.metric(UNTRUSTED),
            controller.metric(r#"tokens_waiting{reason="KeyUntrusted""#)
        ],
        [1., 1.]
    );
    assert!(data(&ns.get(SECRETS, "s"), "token").is_empty());

    cluster.trust(&[key]);
    cluster.stop_api_server();
    cluster.start_api_server();
    ns.working_token("s", "default");
}

#[test]
fn a_reloaded_key_that_is_not_trusted_leaves_the_previous_one_signing() {
    let cluster = Cluster::take();
    let file = cluster.new_file(&cluster.key.private);
    let (controller, ns) = (cluster.controller(&[&flag(KEY_FLAG, &file)]), cluster.namespace());
    ns.filled("before", "default");
    replace_file(&file, SigningKey::p256().private);
    controller.wait_for_metric(UNTRUSTED, |untrusted| untrusted == 1.);
    ns.secret("after", "default");
    assert_eq!(key_id(&ns.working_token("after", "default")), key_id(&ns.token("before")));
}

#[test]
fn without_the_jwks_a_review_decides_and_without_either_we_sign() {
    let cluster = Cluster::take();
    let (proxy, ns) = (Proxy::start(&cluster), cluster.namespace());
    let start = |key: &SigningKey, state: &str| {
        let controller = cluster.replica(proxy.port, &[&cluster.key_flag(key)]);
        controller
            .wait_for_metric(&format!(r#"signing_key_trust{{state="{state}""#), |set| set == 1.);
        controller
    };
    let _no_jwks = proxy.on(|call| call.resource == "jwks", Fault::Reply(403, "forbidden".into()));
    start(&SigningKey::p256(), "untrusted").stop();
    start(&cluster.key, "trusted").stop();

    let _no_reviews = proxy.each("create", "tokenreviews", Fault::Reply(403, "forbidden".into()));
    let _controller = start(&cluster.key, "unknown");
    ns.secret("s", "default");
    ns.working_token("s", "default");
}

#[test]
fn a_trusted_key_is_not_dropped_on_one_reply() {
    let cluster = Cluster::take();
    let ((proxy, controller), ns) = (cluster.proxied(&[]), cluster.namespace());
    controller.wait_for_log("trusts the signing key");
    let rejection =
        json!({ "status": { "error": "invalid signature, no keys found" } }).to_string();
    let is_review = |call: &Call| call.is("create", "tokenreviews");
    let _one_rejection = proxy.nth(1, is_review, Fault::Reply(201, rejection));
    let second_opinion = proxy.on(is_review, Fault::Hold);
    let _unpublished =
        proxy.on(|call| call.resource == "jwks", Fault::Reply(200, r#"{"keys":[]}"#.into()));

    second_opinion.wait_for_hits(1);
    ns.secret("after", "default");
    ns.working_token("after", "default");
    assert_eq!(controller.metric(UNTRUSTED), 0.);
}

#[test]
fn it_is_not_ready_until_it_has_a_trusted_key() {
    let cluster = Cluster::take();
    let file = cluster.new_file(&SigningKey::p256().private);
    let controller = cluster.controller(&[&flag("service-account-private-key-file", &file)]);
    wait::until("the verdict on the key", || controller.get("/readyz").1.contains("KeyUntrusted"));
    assert_eq!(controller.get("/readyz").0, 500);
    std::fs::write(file, &cluster.key.private).unwrap();
    wait::until("readiness", || controller.get("/readyz").0 == 200);
}
