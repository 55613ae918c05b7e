//! Needs Kubernetes 1.32 or later.

mod backends;
mod rotation;

use std::{
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use sa_testkit::{process::scratch, softhsm::SoftHsm};
use tempfile::TempDir;

use crate::support::*;

/// Our signer, and an API server that has no key of its own.
struct Rig {
    cluster: Cluster,
    signer: Option<Controller>,
    endpoint: String,
    folder: TempDir,
    hsm: SoftHsm,
}

impl Rig {
    fn start(endpoint: Option<String>) -> Self {
        let (folder, key, hsm) = (scratch(), SigningKey::rsa(), SoftHsm::create());
        let endpoint =
            endpoint.unwrap_or_else(|| folder.path().join("socket").display().to_string());
        std::fs::write(folder.path().join("keys"), &key.private).unwrap();
        std::fs::write(folder.path().join("hidden"), SigningKey::p256().public).unwrap();
        let signer = Some(
            Controller::spawn(signer_command(&folder, &endpoint).envs(hsm.variable())).ready(),
        );
        let cluster = Cluster::new(Options {
            signing_endpoint: Some(endpoint.clone()),
            key: Some(key),
            ..Options::default()
        });
        Self { cluster, signer, endpoint, folder, hsm }
    }

    fn controller_flags(&self) -> [String; 2] {
        let [kubeconfig, ..] = Controller::flags(&self.cluster, self.cluster.port);
        [kubeconfig, format!("--service-account-signing-endpoint={}", self.endpoint)]
    }

    fn controller(&self) -> Controller {
        Controller::spawn(tools::product().args(self.controller_flags()).arg("-v=9")).ready()
    }

    fn signer(&self) -> &Controller {
        self.signer.as_ref().unwrap()
    }

    fn rewrite(&self, file: &str, content: &str) {
        let reloads = r#"reloads_total{file="key",result="success""#;
        let before = self.signer().metric(reloads);
        replace_file(&self.folder.path().join(file), content);
        self.signer().wait_for_metric(reloads, |count| count > before);
    }

    /// Runs `keys` on the signer's file.
    fn keys(&self, arguments: &[&str]) -> Run {
        std::fs::set_permissions(self.folder.path().join("keys"), PermissionsExt::from_mode(0o600))
            .unwrap();
        let mut keys = tools::product();
        keys.current_dir(&self.folder)
            .envs(self.hsm.variable())
            .env("KUBECONFIG", self.cluster.admin_kubeconfig());
        run(keys.arg("keys").args(arguments).arg("--key-file=keys"), "")
    }

    /// Returns the new key's id.
    #[track_caller]
    fn rotate(&self, arguments: &[&str]) -> String {
        let added = self.keys(&[&["rotate"], arguments].concat()).exits(0).stdout;
        added.split([' ', '.']).nth(2).unwrap().into()
    }

    /// A token from the API server, or `None` if it cannot sign.
    fn fresh(&self) -> Option<String> {
        self.cluster.api.request("POST", &ACCOUNTS.path("default", ""), &named("fresh"));
        let (_, reply) = self.cluster.api.request(
            "POST",
            &(ACCOUNTS.path("default", "fresh") + "/token"),
            &json!({}),
        );
        reply["status"]["token"].as_str().map(Into::into)
    }

    #[track_caller]
    fn wait_until_signing_with(&self, id: &str) -> String {
        wait::until_some("the key to sign", || self.fresh().filter(|token| key_id(token) == id))
    }

    fn publishes(&self, token: &str) -> bool {
        let (code, keys) = self.cluster.api.request("GET", "/openid/v1/jwks", &Value::Null);
        // Before 1.34, Kubernetes serves no discovery documents when it has a signer.
        assert_eq!(code, if tools::kubernetes_minor() < 34 { 404 } else { 200 });
        keys.to_string().contains(&key_id(token))
    }
}

fn start_signer(folder: &TempDir, endpoint: &str) -> Controller {
    Controller::spawn(&mut signer_command(folder, endpoint)).ready()
}

fn signer_command(folder: &TempDir, endpoint: &str) -> Command {
    let mut command = tools::product();
    command.current_dir(folder).args([
        "signer",
        "--listen",
        endpoint,
        "--key-file=keys",
        "--hidden-key-file=hidden",
        "-v=9",
    ]);
    command
}

#[test]
fn the_api_server_and_the_controller_both_sign_through_it_and_fills_outwait_its_absence() {
    let mut rig = Rig::start(None);
    let (controller, ns) = (rig.controller(), rig.cluster.namespace());
    ns.secret("s", "default");
    ns.working_token("s", "default");
    create_pod(&ns, "s", json!({}));
    rig.cluster.api.create(Kind("v1", "nodes"), "", &named("s"));
    for kind in ["Pod", "Secret", "Node"] {
        let binding =
            json!({ "boundObjectRef": { "apiVersion": "v1", "kind": kind, "name": "s" } });
        assert_eq!(
            rig.cluster.api.identity(&rig.cluster.api.request_token(&ns.name, "default", &binding)),
            Some(ns.username("default"))
        );
    }
    let longest = segment(
        &rig.cluster.api.request_token(
            &ns.name,
            "default",
            &json!({ "expirationSeconds": 1_000_000_000 }),
        ),
        1,
    );
    assert_eq!(longest["exp"].as_i64().unwrap() - longest["iat"].as_i64().unwrap(), 8760 * 3600);
    let flags = rig.controller_flags();
    let check = || run(tools::product().arg("check").args(&flags), "");
    check().exits(0).says("the API server trusts key");

    // Killed, so that its socket file stays behind.
    rig.signer.take();
    let meanwhile = rig.cluster.namespace();
    meanwhile.secret("s", "default");
    meanwhile.wait_for_event("s", "SignerUnavailable", "will be filled");
    meanwhile.wait_for(CONFIG_MAPS, ROOT_CA, |_| true);
    controller.wait_for_log("cannot be reached");
    assert_eq!(controller.metric("signer_up"), 0.);
    check().exits(3).says("start the signer");

    let restarted = start_signer(&rig.folder, &rig.endpoint);
    meanwhile.working_token("s", "default");
    restarted.stop();
    assert!(!PathBuf::from(&rig.endpoint).exists());
}

#[test]
fn a_rotation_under_load_fails_no_request_and_a_hidden_key_keeps_its_tokens_alive() {
    let rig = Rig::start(Some(format!("@sa-signer-{}", fastrand::u64(..))));
    let (cluster, _controller) = (&rig.cluster, rig.controller());
    let (ns, old, new) = (cluster.namespace(), &cluster.key, SigningKey::p256());
    let [moved, left] = ["moved", "left"].map(|secret| ns.filled(secret, "default"));
    let fresh = || cluster.api.request_token(&ns.name, "default", &json!({}));
    let old_bound = fresh();

    let (rotated, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let started = std::time::Instant::now();
            while !rotated.load(Ordering::Relaxed) && started.elapsed() < wait::PATIENCE {
                assert!(
                    [&fresh(), &old_bound]
                        .iter()
                        .all(|token| cluster.api.identity(token).is_some())
                );
                rounds.fetch_add(1, Ordering::Relaxed);
            }
        });
        rig.rewrite("keys", &(old.private.clone() + &new.public));
        replace_file(&rig.folder.path().join("keys"), old.private.clone() + &new.private[..80]);
        rig.signer().wait_for_metric(r#"reload_failing{file="key""#, |failing| failing == 1.);
        rig.rewrite("keys", &(new.private.clone() + &old.public));
        assert_eq!(segment(&fresh(), 0)["alg"], "ES256");
        rig.rewrite("hidden", &old.public);
        rig.rewrite("keys", &(new.private.clone() + &SigningKey::p384().public));
        wait::until("the old key to leave discovery", || !rig.publishes(&left));
        rotated.store(true, Ordering::Relaxed);
        load.join().unwrap();
    });
    assert!(rounds.into_inner() > 50);

    ns.create(SECRETS, with_data(token_secret("forged", "default"), &[("token", &forged(&left))]));
    let found = cluster.cli(&["audit", "-n", &ns.name, "-o=json"]).exits(0);
    assert_eq!(
        ["left", "moved", "forged"].map(|secret| found.item(secret)["reason"].clone()),
        ["Valid", "Valid", "BadSignature"]
    );
    [&left, &old_bound]
        .into_iter()
        .for_each(|token| drop(cluster.cli_with_input(&["inspect"], token).exits(0)));
    cluster.cli(&["reissue", "-n", &ns.name, "--dead", "--yes"]).exits(0);
    assert_eq!([ns.token("left"), ns.token("moved")], [&*left, &*moved]);
    assert_eq!(label(&ns.get(SECRETS, "left"), LAST_USED), None);

    cluster.cli(&["reissue", "-n", &ns.name, "moved", "--yes"]).exits(0);
    assert_eq!(segment(&ns.working_token("moved", "default"), 0)["alg"], "ES256");
    rig.rewrite("hidden", &SigningKey::p256().public);
    [&left, &old_bound].into_iter().for_each(|token| ns.wait_until_refused(token));
    assert_eq!(
        cluster.cli(&["audit", "-n", &ns.name, "-o=json"]).item("left")["reason"],
        "KeyUntrusted"
    );
}

#[test]
fn tokens_from_before_the_move_to_the_signer_stay_valid() {
    let (mut cluster, folder) = (Cluster::new(Options::default()), scratch());
    let (controller, ns) = (cluster.controller(&[]), cluster.namespace());
    let tokens =
        [ns.filled("s", "default"), cluster.api.request_token(&ns.name, "default", &json!({}))];
    drop(controller);
    std::fs::write(folder.path().join("keys"), SigningKey::p521().private).unwrap();
    std::fs::write(folder.path().join("hidden"), &cluster.key.public).unwrap();
    let endpoint = folder.path().join("socket").display().to_string();
    let _signer = start_signer(&folder, &endpoint);
    cluster.options.signing_endpoint = Some(endpoint);
    cluster.stop_api_server();
    cluster.start_api_server();
    assert!(tokens.iter().all(|token| cluster.api.identity(token).is_some()));
}

#[test]
fn the_socket_file_is_private_and_takes_the_place_of_nothing_else() {
    let cluster = Cluster::take();
    let key = flag("key-file", cluster.path("sa.key"));
    let socket = cluster.path("guarded-socket");
    let own = Controller::spawn(tools::product().args(["signer", &flag("listen", &socket), &key]))
        .ready();
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    run(tools::product().args(["signer", &flag("listen", &socket), &key]), "")
        .exits(1)
        .says("nothing else may use");
    run(tools::product().args(["signer", &flag("listen", cluster.path("ca.crt")), &key]), "")
        .exits(1);
    assert!(cluster.path("ca.crt").is_file());
    own.stop();
}

#[test]
fn a_reload_that_drops_the_signing_key_is_refused_and_any_other_removal_is_logged() {
    let rig = Rig::start(None);
    let (ns, old, new) = (rig.cluster.namespace(), &rig.cluster.key, SigningKey::p256());
    ns.account("a", &[]);
    let fresh = || rig.cluster.api.request_token(&ns.name, "a", &json!({}));
    let old_id = key_id(&fresh());

    replace_file(&rig.folder.path().join("keys"), &new.private);
    rig.signer().wait_for_log(&format!("no longer hold key {old_id}"));
    assert_eq!(
        (rig.signer().metric(r#"reload_failing{file="key""#), key_id(&fresh())),
        (1., old_id.clone())
    );

    rig.rewrite("keys", &(new.private.clone() + &old.public));
    rig.rewrite("keys", &new.private);
    rig.signer().wait_for_log(&format!("its tokens no longer work key_id={old_id}"));
}

#[test]
fn it_removes_only_its_own_socket_and_makes_a_lost_one_again() {
    let folder = scratch();
    std::fs::write(folder.path().join("keys"), SigningKey::p256().private).unwrap();
    std::fs::write(folder.path().join("hidden"), SigningKey::p256().public).unwrap();
    let (socket, old) = (folder.path().join("socket"), start_signer(&folder, "socket"));
    std::fs::remove_file(&socket).unwrap();
    let new = start_signer(&folder, "socket");
    wait::until("the old one to notice", || old.get("/readyz").0 == 500);
    old.stop();
    assert!(socket.exists() && new.get("/readyz").0 == 200);

    std::fs::remove_file(&socket).unwrap();
    new.wait_for_log("created the socket file again");
    std::os::unix::net::UnixStream::connect(&socket).unwrap();
    new.ready().stop();
    assert!(!socket.exists());
}

#[test]
fn a_metrics_port_that_is_taken_does_not_stop_it() {
    let (folder, port) = (scratch(), sa_testkit::process::free_port());
    std::fs::write(folder.path().join("keys"), SigningKey::p256().private).unwrap();
    let squatter = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let flags = [
        "signer",
        "--listen=socket",
        "--key-file=keys",
        &format!("--metrics-bind-address=127.0.0.1:{port}"),
    ];
    let signer =
        sa_testkit::process::Process::spawn(tools::product().current_dir(&folder).args(flags));
    wait::until("the port to be missed", || signer.output().contains("until the port is free"));
    std::os::unix::net::UnixStream::connect(folder.path().join("socket")).unwrap();
    drop(squatter);
    wait::until("the port to be served", || {
        sa_testkit::controller::http_get(port, "/readyz").0 == 200
    });
}

/// Only root can become another user.
#[test]
fn as_root_another_user_is_refused_unless_admitted_even_on_an_abstract_socket() {
    let cluster = Cluster::take();
    let key = flag("key-file", cluster.path("sa.key"));
    let endpoint = format!("@sa-signer-{}", fastrand::u64(..));
    let [kubeconfig, ..] = Controller::flags(&cluster, cluster.port);
    for (admitted, code) in [("4243", 3), ("4242", 0)] {
        let signer = Controller::spawn(tools::product().args([
            "signer",
            "--listen",
            &endpoint,
            &key,
            "--allow-uid",
            admitted,
        ]))
        .ready();
        let mut check = Command::new("setpriv");
        check
            .args(["--reuid=4242", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"])
            .arg(tools::product_path());
        run(
            check
                .args(["check", &kubeconfig, "--controllers=serviceaccount-token"])
                .args(["--service-account-signing-endpoint", &endpoint]),
            "",
        )
        .exits(code);
        assert_eq!(signer.metric("signer_refused_connections_total") > 0., code == 3);
        signer.stop();
    }
}
