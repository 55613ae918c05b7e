use sa_testkit::process::{Process, scratch};

use crate::support::*;

#[track_caller]
fn assert_refused(run: Run, code: i32, texts: &[&str]) {
    let run = texts.iter().fold(run.exits(code), |run, text| run.says(text));
    assert_eq!((run.stderr.lines().count(), &*run.stdout), (1, ""), "{}", run.stderr);
}

#[test]
fn a_bad_flag_gets_one_line_that_names_it() {
    let cases = [
        ("--legacy-service-account-token-clean-up-period=1y", "such as 90s, 1h30m or 30d"),
        ("--legacy-service-account-token-clean-up-period=0", "greater than zero"),
        ("--missing-service-account-grace-period=-1h", "negative"),
        ("--leader-elect=maybe", "true or false"),
        ("--leader-elect-resource-name=kube-controller-manager", "would stop"),
        ("--leader-elect-resource-name=kube-scheduler", "would stop"),
        ("--leader-elect-resource-name=cloud-controller-manager", "would stop"),
        ("--leader-elect-resource-namespace=a/../b", "lower-case"),
        ("--leader-elect-renew-deadline=15s", "must be longer"),
        ("--leader-elect-retry-period=9s", "1.2 times"),
        ("--controllers=*,tokencleaner", "is not one of"),
        ("--controllers=*,bootstrapsigner", "leave those out"),
        ("--master=https://127.0.0.1:6443", "use --server"),
        ("--cluster-name=kubernetes", "leave it out"),
        ("--use-service-account-credentials=true", "leave it out"),
        ("--allocate-node-cidrs=true", "leave it out"),
        ("--controllers=-serviceaccount", "add *"),
        ("--concurrent-serviceaccount-token-syncs=0", "1..=1000"),
        ("--kube-api-qps=NaN", "at least 1"),
        ("--metrics-bind-address=8080", "HOST:PORT"),
        ("--logging-format=xml", "text, json"),
        ("--kubconfig=x", "--kubeconfig"),
    ];
    for (argument, fix) in cases {
        assert_refused(
            run(tools::product().arg(argument), ""),
            2,
            &[argument.split('=').next().unwrap(), fix],
        );
    }
    assert_refused(
        run(&mut tools::product(), ""),
        2,
        &["needs --service-account-private-key-file"],
    );
    let both = [flag(KEY_FLAG, "k"), "--service-account-signing-endpoint=@s".into()];
    assert_refused(run(tools::product().args(both), ""), 2, &["cannot be used with"]);
}

#[test]
fn a_bad_file_stops_it_before_the_lease_with_one_line_that_names_the_file() {
    let cluster = Cluster::take();
    let (token, audit) = (cluster.controller_token(), cluster.audit_from_now());
    let edited = |pointer: &str, value: Value| {
        let mut kubeconfig = cluster.kubeconfig_json(cluster.port, json!({ "token": token }));
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        cluster.new_file(kubeconfig.to_string())
    };
    let cases = [
        (KEY_FLAG, cluster.path("absent"), "No such file"),
        (KEY_FLAG, "/dev/zero".into(), "larger than 1 MiB"),
        (
            "root-ca-file",
            cluster.new_file(cluster.authority.pem() + &cluster.key.private),
            "holds a private key",
        ),
        ("root-ca-file", cluster.new_file(&cluster.key.public), "no certificate"),
        ("root-ca-file", cluster.path("etcd"), "directory"),
        ("kubeconfig", cluster.path("absent"), "No such file"),
        (
            "kubeconfig",
            cluster.new_file(format!("users:\n- user: {{token: {token}\n")),
            "not a valid kubeconfig",
        ),
        ("kubeconfig", edited("/current-context", "other".into()), "no context \"other\""),
        ("kubeconfig", edited("/contexts/0/context/user", "other".into()), "no user \"other\""),
        (
            "kubeconfig",
            edited("/users/0/user", json!({ "token": format!("Bearer\n{token}") })),
            "give the token alone",
        ),
        (
            "kubeconfig",
            edited("/users/0/user", json!({ "tokenFile": "absent" })),
            "cannot read its tokenFile",
        ),
        (
            "kubeconfig",
            edited(
                "/users/0/user",
                json!({ "exec": { "command": "sh", "args": ["-c", format!("echo {token}; exit 1")] } }),
            ),
            "plugin failed",
        ),
        (
            "kubeconfig",
            edited("/clusters/0/cluster/server", "127.0.0.1:6443".into()),
            "https://HOST:PORT",
        ),
    ];
    for (name, file, cause) in cases {
        let mut command = tools::product();
        command.args(Controller::flags(&cluster, cluster.port)).arg(flag(name, &file));
        assert_refused(run(&mut command, ""), 1, &[name, file.to_str().unwrap(), cause]);
    }
    let mut command = tools::product();
    command
        .args(Controller::flags(&cluster, cluster.port))
        .arg(format!("--metrics-bind-address=127.0.0.1:{}", cluster.port));
    assert_refused(run(&mut command, ""), 1, &["--metrics-bind-address", "choose another"]);
    assert!(audit.ours().is_empty());
}

#[test]
fn the_kubeconfig_comes_from_the_flag_then_the_environment_then_the_home_folder() {
    let cluster = Cluster::take();
    let (home, good, bad) =
        (scratch(), cluster.admin_kubeconfig(), cluster.new_file("not: [valid"));
    std::fs::create_dir(home.path().join(".kube")).unwrap();
    let as_windows_saves_it =
        format!("\u{feff}{}", std::fs::read_to_string(&good).unwrap().replace('\n', "\r\n"));
    std::fs::write(home.path().join(".kube/config"), as_windows_saves_it).unwrap();
    let audit = || {
        let mut command = tools::product();
        command.arg("audit").env("HOME", home.path());
        command
    };
    let in_a_pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "1")];
    run(&mut audit(), "").exits(0);
    run(audit().envs(in_a_pod), "").exits(0);
    run(audit().envs(in_a_pod).env("HOME", "/nonexistent"), "").exits(1).says("in-cluster");
    let mut controllers = tools::product();
    run(controllers.arg("--dry-run").env("HOME", home.path()).envs(in_a_pod), "")
        .exits(1)
        .says("in-cluster");
    run(audit().envs(in_a_pod).env("KUBECONFIG", format!("/absent:{}", good.display())), "")
        .exits(0);
    run(audit().env("KUBECONFIG", &bad), "").exits(1).says("KUBECONFIG");
    run(audit().env("KUBECONFIG", &bad).arg(flag("kubeconfig", &good)), "").exits(0);
}

#[test]
fn kube_controller_managers_spellings_work_and_choose_the_controllers() {
    let cluster = Cluster::take();
    let [kubeconfig, ..] = Controller::flags(&cluster, cluster.port);
    let spellings = [
        "--controllers",
        "-serviceaccount-token,-root-ca-cert-publisher,*",
        "--leader-elect=False",
        "--v",
        "2",
        "--kube-api-qps=-1",
    ];
    let mut command = tools::product();
    command
        .arg(kubeconfig)
        .args(spellings)
        .args(["--logging-format=json", "--metrics-bind-address=0"])
        .env("RUST_LOG", "trace");
    let (mut process, ns) = (Process::spawn(&mut command), cluster.namespace());
    ns.secret("s", "default");
    wait::until("the account to be logged", || process.output().contains(&ns.name));
    process.signal(Signal::INT);
    assert!(process.wait().success());

    assert!(!ns.has(CONFIG_MAPS, ROOT_CA) && data(&ns.get(SECRETS, "s"), "token").is_empty());
    assert!(cluster.api.get(LEASES, "kube-system", ACCOUNT).is_none());
    let lines = Vec::from_iter(
        process.output().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    let created = lines.iter().find(|line| line["namespace"] == ns.name).unwrap();
    assert_eq!(
        [&created["msg"], &created["v"]],
        [&json!("created a default ServiceAccount"), &json!(2)]
    );
    assert!(lines.iter().all(|line| line["ts"].is_f64() && line["v"] != 4));
}

#[test]
fn completions_cover_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        run(tools::product().args(["completion", shell]), "")
            .exits(0)
            .says("reissue")
            .says("fail-on");
    }
}

#[test]
fn a_credential_given_in_place_of_its_file_is_not_echoed() {
    let key = SigningKey::p256().private;
    let token = format!("eyJhbGciOiJSUzI1NiJ9.{}.c2ln", "eyJpc3Mi".repeat(20));
    for arguments in
        [["inspect", &token], ["--root-ca-file", &key], ["--kubeconfig", &encode(&key)]]
    {
        run(tools::product().args(arguments), "").exits(2).says("argument 2 holds a credential");
    }
    let kubeconfig = format!("current-context: a\nusers:\n- user:\n    token: {token}\n");
    run(tools::product().arg("audit").env("KUBECONFIG", kubeconfig), "")
        .exits(2)
        .says("KUBECONFIG holds");
}

#[test]
fn bash_completes_a_commands_flags_and_those_go_after_it() {
    let script = run(tools::product().args(["completion", "bash"]), "").exits(0).stdout;
    let complete = r#"COMP_WORDS=(sa-controller-manager audit --fai) COMP_CWORD=2
        _sa__controller__manager sa-controller-manager --fai audit; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        run(&mut std::process::Command::new("bash"), &(script + complete)).stdout,
        "--fail-on\n"
    );
    run(tools::product().args(["--context=a", "audit"]), "")
        .exits(2)
        .says("flags go after the command");
}

#[test]
fn a_command_never_advises_leaving_out_a_flag_that_it_does_not_know() {
    let refusal = run(tools::product().args(["reissue", "name", "--rehearse"]), "").exits(2);
    assert!(!refusal.stderr.contains("leave it out") && !refusal.stderr.contains("-- --"));
}
