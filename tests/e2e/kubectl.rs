//! What works with the real kubectl works with the commands.

mod network;

use std::{fs, path::Path, process::Command};

use crate::support::*;

/// Lists Secrets with kubectl and with `audit`, each set up alike, and returns the run of ours.
#[track_caller]
fn beside_kubectl(cluster: &Cluster, set_up: impl Fn(&mut Command) -> &mut Command) -> Run {
    let mut kubectl = tools::tool("kubectl");
    kubectl
        .env_clear()
        .env("HOME", cluster.path("kubectl-home"))
        .env("PATH", std::env::var_os("PATH").unwrap());
    let theirs = set_up(kubectl.args(["get", "secrets"])).output().unwrap();
    assert!(theirs.status.success(), "kubectl: {}", String::from_utf8_lossy(&theirs.stderr));
    run(set_up(tools::product().arg("audit")), "")
}

#[track_caller]
fn with_kubeconfig(cluster: &Cluster, kubeconfig: &Value) -> Run {
    let file = cluster.new_file(kubeconfig.to_string());
    beside_kubectl(cluster, |command| command.env("KUBECONFIG", &file))
}

fn admin(cluster: &Cluster) -> Value {
    serde_json::from_slice(&fs::read(cluster.admin_kubeconfig()).unwrap()).unwrap()
}

fn openssl(cluster: &Cluster, script: &str) -> tempfile::TempDir {
    let folder = sa_testkit::process::scratch();
    fs::write(folder.path().join("ca.crt"), cluster.authority.pem()).unwrap();
    fs::write(folder.path().join("ca.key"), cluster.authority.key_pem()).unwrap();
    tools::stdout(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    folder
}

#[test]
fn a_list_of_files_is_merged_and_entries_that_are_not_in_use_do_not_matter() {
    let cluster = Cluster::take();
    let first = cluster.new_file(
        r#"apiVersion: v1
kind: Config
current-context: ""
preferences: {}
clusters:
- {name: odd, cluster: {server: "not a url", certificate-authority: /absent, extensions: [{name: x}]}}
contexts:
- {name: no-cluster, context: {user: odd}}
- {name: empty, context: null}
users:
- {name: odd, user: {exec: {command: absent, interactiveMode: Sometimes, env: null}}}
- {name: provider, user: {auth-provider: {name: oidc}}}
"#,
    );
    let files = [first, cluster.new_file(""), "/absent".into(), cluster.admin_kubeconfig()];
    let list = std::env::join_paths(files).unwrap();
    beside_kubectl(&cluster, |command| command.env("KUBECONFIG", &list)).exits(0);
}

#[test]
fn flags_replace_the_kubeconfig_or_parts_of_it() {
    let cluster = Cluster::take();
    let (server, token) =
        (format!("https://127.0.0.1:{}", cluster.port), cluster.controller_token());
    let ca = flag("certificate-authority", cluster.path("ca.crt"));
    let alone = ["--server", &server, "--token", &token, &ca, "--request-timeout=5"];
    beside_kubectl(&cluster, |command| command.args(alone).args(["-n", "kube-system"])).exits(0);

    let wrong = cluster.kubeconfig(sa_testkit::process::free_port(), json!({ "token": "wrong" }));
    let over = ["-s", &server, &format!("--token={token}"), "-v=6", "-n", "kube-system"];
    beside_kubectl(&cluster, |command| command.env("KUBECONFIG", &wrong).args(over))
        .exits(0)
        .says("sent a request");
}

#[test]
fn odd_entries_that_are_in_use_mean_what_they_do_for_kubectl() {
    let cluster = Cluster::take();
    let token = admin(&cluster)["users"][0]["user"]["token"].take();
    let user = |user| cluster.kubeconfig_json(cluster.port, user);
    with_kubeconfig(&cluster, &user(json!({ "token": token, "username": "", "password": "" })))
        .exits(0);
    let (mut blank_mode, _) = plugin(&cluster, json!({ "token": token }));
    let exec = &mut blank_mode["users"][0]["user"]["exec"];
    (exec["interactiveMode"], exec["apiVersion"]) =
        (json!(""), json!("client.authentication.k8s.io/v1beta1"));
    let file = cluster.new_file(blank_mode.to_string());
    run(tools::product().args(["audit", &flag("kubeconfig", file)]), "").exits(0);

    let unused = "{ users: [{name: unused, user: {token: 1234e56789}}] }\n---\n";
    let list =
        std::env::join_paths([cluster.new_file(unused), cluster.admin_kubeconfig()]).unwrap();
    beside_kubectl(&cluster, |command| command.env("KUBECONFIG", &list)).exits(0);

    let mut undefined = user(json!({}));
    undefined["users"] = json!([]);
    let file = cluster.new_file(undefined.to_string());
    let given = format!("--token={}", token.as_str().unwrap());
    beside_kubectl(&cluster, |command| command.env("KUBECONFIG", &file).arg(&given)).exits(0);
    let oidc = json!({ "auth-provider": { "name": "oidc", "config": { "id-token": "stale\n" } } });
    let file = flag("kubeconfig", cluster.new_file(user(oidc).to_string()));
    run(tools::product().args(["audit", &file]), "").exits(1).says("HTTP 401");
    run(tools::product().args(["audit", &file, &given]), "").exits(0);
}

#[test]
fn a_credential_goes_to_no_plain_or_unverified_server_and_into_no_message() {
    let cluster = Cluster::take();
    let audit = |kubeconfig: &Value, flags: &[&str]| {
        let file = cluster.new_file(kubeconfig.to_string());
        run(tools::product().arg("audit").args(flags).env("KUBECONFIG", file), "").exits(1)
    };
    let mut insecure = admin(&cluster);
    let server = insecure["clusters"][0]["cluster"]["server"].take();
    insecure["clusters"][0]["cluster"] =
        json!({ "server": server, "insecure-skip-tls-verify": true });
    let other = flag("certificate-authority", cluster.new_file(Authority::generate().pem()));
    audit(&insecure, &[&other]).says("give the CA that did");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let plain = format!("--server=http://{}", listener.local_addr().unwrap());
    audit(&admin(&cluster), &[&plain, "--request-timeout=1"]);
    let request = std::io::read_to_string(listener.accept().unwrap().0).unwrap().to_lowercase();
    assert!(request.starts_with("get /") && !request.contains("authorization"));

    let key = cluster.authority.key_pem();
    for user in [json!({ "tokenFile": "hunter2" }), json!({ "client-key": key })] {
        audit(&cluster.kubeconfig_json(cluster.port, user), &[]).says("[redacted]");
    }
    audit(&plugin(&cluster, json!({})).0, &[]).says("failed to give a credential");
}

#[test]
fn an_x509_v1_client_certificate_is_accepted() {
    let cluster = Cluster::take();
    let folder = openssl(
        &cluster,
        "openssl req -new -newkey rsa:2048 -nodes -subj /O=system:masters/CN=old -keyout key -out request
         v1=$(openssl req -help 2>&1 | grep -o -- -x509v1 || true)
         openssl req ${v1:--x509} -config /dev/null -in request -CA ca.crt -CAkey ca.key -out certificate
         openssl x509 -in certificate -text | grep 'Version: 1'",
    );
    let [certificate, key] = ["certificate", "key"].map(|file| folder.path().join(file));
    let user = json!({ "client-certificate": certificate, "client-key": key });
    with_kubeconfig(&cluster, &cluster.kubeconfig_json(cluster.port, user)).exits(0);
}

/// A plugin in the kubeconfig's folder that notes each request, and answers with `status`.
fn plugin(cluster: &Cluster, status: Value) -> (Value, impl Fn() -> Vec<Value> + use<>) {
    let (version, log) = ("client.authentication.k8s.io/v1", cluster.new_file(""));
    let reply = cluster.new_file(
        json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }).to_string(),
    );
    let script = cluster
        .new_file(r#"echo "$KUBERNETES_EXEC_INFO" >>"$LOG"; echo touch your key >&2; cat "$1""#);
    let shell = cluster.path(format!("shell-{}", fastrand::u32(..)));
    std::os::unix::fs::symlink("/bin/sh", &shell).unwrap();
    let exec = json!({
        "apiVersion": version,
        "command": Path::new(".").join(shell.file_name().unwrap()),
        "args": [script, reply],
        "env": [{ "name": "LOG", "value": log }],
        "interactiveMode": "IfAvailable",
        "provideClusterInfo": true,
    });
    let requests = move || {
        Vec::from_iter(fs::read_to_string(&log).unwrap().lines().flat_map(serde_json::from_str))
    };
    (cluster.kubeconfig_json(cluster.port, json!({ "exec": exec })), requests)
}

#[test]
fn a_plugin_runs_once_is_heard_and_is_told_what_kubectl_tells_it() {
    let cluster = Cluster::take();
    let token = &admin(&cluster)["users"][0]["user"]["token"];
    let soon = (chrono::Utc::now() + chrono::TimeDelta::seconds(55)).to_rfc3339();
    let identity = cluster.authority.issue(&format!("system:serviceaccount:kube-system:{ACCOUNT}"));
    for status in [
        json!({ "token": token, "expirationTimestamp": soon }),
        json!({ "clientCertificateData": identity.certificate, "clientKeyData": identity.key }),
    ] {
        let (kubeconfig, requests) = plugin(&cluster, status);
        let file = cluster.new_file(kubeconfig.to_string());
        beside_kubectl(&cluster, |command| command.env("KUBECONFIG", &file).arg("-A"))
            .exits(0)
            .says("touch your key");
        let [theirs, ours] = &requests()[..] else { panic!("{:?}", requests()) };
        for field in [
            "/apiVersion",
            "/spec/interactive",
            "/spec/cluster/server",
            "/spec/cluster/certificate-authority-data",
        ] {
            assert_eq!(ours.pointer(field).unwrap(), theirs.pointer(field).unwrap());
        }
        let check = ["check", "--controllers=root-ca-cert-publisher", &flag("kubeconfig", &file)];
        run(tools::product().args(check), "").exits(0);
        assert_eq!(requests().len(), 3);
    }
}

#[test]
fn a_plugin_whose_clock_is_behind_runs_once_too() {
    let cluster = Cluster::take();
    let token = &admin(&cluster)["users"][0]["user"]["token"];
    let status = json!({ "token": token, "expirationTimestamp": "2001-01-01T00:00:00Z" });
    let (kubeconfig, requests) = plugin(&cluster, status);
    let file = flag("kubeconfig", cluster.new_file(kubeconfig.to_string()));
    run(tools::product().args(["audit", &file]), "").exits(0);
    assert_eq!(requests().len(), 1);
}

#[test]
fn the_controllers_run_a_plugin_again_when_its_credential_has_expired() {
    let cluster = Cluster::take();
    let soon = (chrono::Utc::now() + chrono::TimeDelta::seconds(15)).to_rfc3339();
    let (kubeconfig, requests) = plugin(
        &cluster,
        json!({ "token": cluster.controller_token(), "expirationTimestamp": soon }),
    );
    let controller =
        cluster.controller(&[&flag("kubeconfig", cluster.new_file(kubeconfig.to_string()))]);
    wait::until("a second run", || requests().len() >= 2);
    cluster.settle(&controller);
}

#[test]
fn what_cannot_work_is_told_its_cause_and_its_fix() {
    let cluster = Cluster::take();
    let audit = |kubeconfig: Value| {
        run(
            tools::product()
                .arg("audit")
                .env("KUBECONFIG", cluster.new_file(kubeconfig.to_string())),
            "",
        )
        .exits(1)
    };
    let user = |user| cluster.kubeconfig_json(cluster.port, user);
    audit(user(json!({ "token": "wrong" }))).says("HTTP 401").says("renew them");
    audit(user(json!({ "exec": { "command": "absent", "installHint": "Get it\nfrom the wiki" } })))
        .says("Get it | from the wiki");
    audit(user(json!({ "exec": { "command": "true", "interactiveMode": "Always" } })))
        .says("needs a terminal");

    let trusting = |mut kubeconfig: Value, ca: String| {
        kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"] = encode(ca).into();
        kubeconfig
    };
    audit(trusting(admin(&cluster), Authority::generate().pem())).says("give the CA that did");
    let pinned = trusting(admin(&cluster), fs::read_to_string(cluster.path("server.crt")).unwrap());
    with_kubeconfig(&cluster, &pinned).exits(1).says("own certificate cannot stand in");

    let folder = openssl(
        &cluster,
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=server -addext subjectAltName=IP:127.0.0.1 \
           -addext basicConstraints=CA:TRUE -keyout key -out certificate",
    );
    let [certificate, key] =
        ["certificate", "key"].map(|file| fs::read_to_string(folder.path().join(file)).unwrap());
    let proxy = Proxy::start(&cluster);
    proxy.present(&sa_testkit::pki::Identity { certificate: certificate.clone(), key });
    let through = cluster.kubeconfig_json(proxy.port, admin(&cluster)["users"][0]["user"].take());
    with_kubeconfig(&cluster, &trusting(through, certificate))
        .exits(1)
        .says("one that a CA has signed");
}
