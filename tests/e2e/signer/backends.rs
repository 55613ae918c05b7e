use std::fs;

use sa_testkit::vault::Vault;

use super::*;
use crate::support::{helm::*, prometheus::Prometheus};

const NOW: &str = "--after=0";

fn is_ready(signer: &Controller) -> bool {
    signer.get("/readyz").0 == 200
}

#[test]
fn under_load_the_key_moves_from_a_file_to_an_hsm_to_vault_on_two_signers_together() {
    let (rig, vault) = (Rig::start(None), Vault::create());
    let twin =
        Controller::spawn(signer_command(&rig.folder, "twin").envs(rig.hsm.variable())).ready();
    let (_controller, ns, cluster) = (rig.controller(), rig.cluster.namespace(), &rig.cluster);
    let first = ns.filled("first", "default");
    let (by_token, by_certificate) = (vault.token_login().0, vault.certificate_login("2s"));
    let in_hsm = |label, key| format!("--pkcs11={}", rig.hsm.import(label, &key));
    let in_vault = |kind, login| format!("--transit={}", vault.key(kind, login));
    let moves = [
        (in_hsm("rsa", SigningKey::rsa()), "RS256"),
        (in_hsm("p256", SigningKey::p256()), "ES256"),
        (in_hsm("p521", SigningKey::p521()), "ES512"),
        (in_vault("rsa-2048", &by_token), "RS256"),
        (in_vault("ecdsa-p384", &by_token), "ES384"),
        (in_vault("ecdsa-p256", &by_certificate), "ES256"),
    ];
    std::thread::scope(|scope| {
        let rotations = scope.spawn(|| {
            for (index, (key, algorithm)) in moves.iter().enumerate() {
                let id = rig.rotate(&[key, "--after=4s"]);
                let signs = |signer: &Controller| {
                    signer
                        .get("/metrics")
                        .1
                        .contains(&format!(r#"signer_key{{key_id="{id}",role="signing"}}"#))
                };
                [rig.signer(), &twin].iter().for_each(|it| {
                    it.wait_for_metric(&format!(r#"signer_key{{key_id="{id}""#), |_| true)
                });
                assert_eq!(segment(&rig.wait_until_signing_with(&id), 0)["alg"], *algorithm);
                assert!(signs(&twin));
                wait::until("the controller to use the key", || {
                    key_id(&ns.filled(&format!("s{index}-{}", fastrand::u32(..)), "default")) == id
                });
            }
            // Neither a new version nor a new token disturbs a key that is pinned.
            vault.post("transit/keys/ecdsa-p256/rotate", json!({}));
            let (_, revoked) = vault.token_login();
            let id = rig.rotate(&[&in_vault("ecdsa-p521", &by_token), NOW]);
            rig.wait_until_signing_with(&id);
            vault.token_login();
            vault.post("auth/token/revoke", json!({ "token": revoked }));
            vault.post("transit/keys/ecdsa-p521/rotate", json!({}));
            assert_eq!(key_id(&rig.fresh().unwrap()), id);
        });
        wait::within(std::time::Duration::MAX, "the rotations", || {
            assert!(
                [&rig.fresh().unwrap(), &first]
                    .iter()
                    .all(|token| cluster.api.identity(token).is_some())
            );
            rotations.is_finished().then_some(())
        });
    });
    cluster.cli(&["audit", "-n", &ns.name, "--fail-on=dead,empty"]).exits(0);
    let file = fs::read_to_string(rig.folder.path().join("keys")).unwrap();
    assert!(!file.contains(&rig.hsm.pin) && !file.contains("hvs."));
    assert_no_credential(&rig.signer().get("/metrics").1);
}

/// The signer and the API server both start while the back end is down.
fn restart_both(rig: &mut Rig, token: &str) {
    rig.signer.take().unwrap().stop();
    rig.cluster.stop_api_server();
    rig.signer = Some(
        Controller::spawn(signer_command(&rig.folder, &rig.endpoint).envs(rig.hsm.variable()))
            .ready(),
    );
    rig.cluster.start_api_server();
    assert_down(rig, token);
}

fn assert_down(rig: &Rig, token: &str) {
    wait::until("the signer to be unready", || !is_ready(rig.signer()));
    assert_eq!((rig.fresh(), rig.signer().get("/livez").0), (None, 200));
    assert!(rig.cluster.api.identity(token).is_some());
}

#[test]
fn while_vault_hangs_or_is_away_tokens_verify_and_alerts_fire_and_then_it_recovers() {
    let (mut rig, mut vault) = (Rig::start(None), Vault::create());
    let url = vault.key("rsa-2048", &vault.certificate_login("1h"));
    let id = rig.rotate(&["--transit", &url, NOW]);
    let token = rig.wait_until_signing_with(&id);
    rig.keys(&["rotate", "--transit", &url]).exits(1).says("new key or version");
    vault.post("transit/keys/rsa-2048/rotate", json!({}));
    rig.rotate(&["--transit", &url]);
    rig.keys(&["rotate", "--transit", &url.replace("keys/rsa-2048", "keys/absent")])
        .exits(1)
        .says("HTTP 404");
    rig.keys(&["rotate", "--transit", &vault.key("ed25519", &vault.token_login().0)])
        .exits(1)
        .says("RSA, or ECDSA");
    let clusters_token = format!("token-file={}", rig.cluster.new_file(&token).display());
    rig.keys(&["rotate", "--transit", &vault.key("ecdsa-p256", &clusters_token)])
        .exits(1)
        .says("holds a JWT");

    create_monitoring_kinds(&rig.cluster);
    let values = r#"--set=prometheusRule.enabled=true,prometheusRule.signerSelector=job="sa-controller-manager""#;
    let rendered = tools::render_chart(&[
        "--values",
        &tools::chart().join("values-managed.yaml").display().to_string(),
        values,
        "-s=templates/prometheusrule.yaml",
    ]);
    tools::stdout(
        rig.cluster
            .kubectl()
            .args(["create", "--validate=false", "-f"])
            .arg(rig.cluster.new_file(rendered)),
    );
    let rules = rig.cluster.api.get(RULES, "kube-system", ACCOUNT).unwrap()["spec"].take();
    let prometheus = Prometheus::start(&rig.cluster, rig.signer(), rules);
    prometheus.wait_until_firing(&["NoLeader"]);

    vault.process.as_ref().unwrap().signal(Signal::STOP);
    assert_down(&rig, &token);
    rig.signer().wait_for_log("did not answer within");
    prometheus.wait_until_firing(&["NoLeader", "SigningKeyUnusable", "NextKeyUnusable"]);
    vault.process.as_ref().unwrap().signal(Signal::CONT);
    rig.wait_until_signing_with(&id);

    // A refusal that no login mends must not fill Vault with tokens.
    let logins = || {
        items(&vault.api.must("GET", "/v1/auth/token/accessors?list=true", &Value::Null)["data"]["keys"]).len()
    };
    let policy = vault.api.must("GET", "/v1/sys/policies/acl/signer", &Value::Null)["data"].take();
    let (before, failures) =
        (logins(), r#"signer_backend_duration_seconds_count{backend="transit",result="failure""#);
    let so_far = rig.signer().metric(failures);
    vault.post("sys/policies/acl/signer", json!({ "policy": "# nothing" }));
    rig.signer().wait_for_metric(failures, |count| count > so_far + 10.);
    assert!(logins() <= before + 3);
    vault.post("sys/policies/acl/signer", policy);

    vault.process = None;
    restart_both(&mut rig, &token);
    vault.start();
    rig.wait_until_signing_with(&id);

    // As after a restore of Vault: another key under the same name and version.
    vault.post("transit/keys/rsa-2048/config", json!({ "deletion_allowed": true }));
    vault.api.must("DELETE", "/v1/transit/keys/rsa-2048", &Value::Null);
    vault.key("rsa-2048", "");
    assert_down(&rig, &token);
    rig.signer().wait_for_log("does not match the public key");
}

#[test]
fn a_token_that_is_away_or_hangs_recovers_and_a_wrong_pin_is_tried_once() {
    let mut rig = Rig::start(None);
    let uri = rig.hsm.import("k", &SigningKey::p384());
    let with_pin = format!("{}&pin-value={}", uri, rig.hsm.pin);
    for (uri, cause) in [
        (with_pin, "a file of its own"),
        (uri.replace("object=k", "object=x"), "no private key matches"),
        (uri.replace("libsoft", "x"), "cannot load"),
    ] {
        rig.keys(&["rotate", "--pkcs11", &uri]).exits(1).says(cause);
    }
    let id = rig.rotate(&["--pkcs11", &uri, NOW]);
    let token = rig.wait_until_signing_with(&id);

    let (tokens, pin) = (rig.hsm.tokens(), rig.hsm.pin_file());
    fs::rename(&tokens, tokens.with_extension("away")).and(fs::create_dir(&tokens)).unwrap();
    restart_both(&mut rig, &token);
    fs::rename(tokens.with_extension("away"), &tokens).unwrap();
    rig.wait_until_signing_with(&id);

    // A login blocks on a pipe that nobody writes to.
    fs::remove_file(&pin).unwrap();
    tools::stdout(Command::new("mkfifo").arg(&pin));
    restart_both(&mut rig, &token);
    let pipe = fs::OpenOptions::new().read(true).write(true).open(&pin).unwrap();
    replace_file(&pin, "pin-0-wrong");
    drop(pipe);
    rig.signer().wait_for_log("will not be tried again");

    // SoftHSM writes each login's outcome to its token's file.
    let stored = || {
        fs::read_dir(&tokens)
            .unwrap()
            .flatten()
            .map(|it| it.path().join("token.object").metadata().unwrap().modified().unwrap())
            .max()
    };
    let (failures, before) =
        (r#"signer_backend_duration_seconds_count{backend="pkcs11",result="failure""#, stored());
    let so_far = rig.signer().metric(failures);
    rig.signer().wait_for_metric(failures, |count| count > so_far + 3.);
    assert_eq!(stored(), before);
    replace_file(&pin, &rig.hsm.pin);
    rig.wait_until_signing_with(&id);
    assert!(is_ready(rig.signer()) && stored() != before);
}
