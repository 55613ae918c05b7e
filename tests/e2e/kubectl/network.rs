//! Proxies, busy servers, and addresses that do not answer.

use std::net::{TcpListener, TcpStream, UdpSocket};

use sa_testkit::forward_proxy::ForwardProxy;

use super::*;

/// The administrator's kubeconfig, with the server under another name.
fn by_name(cluster: &Cluster, host: &str) -> Value {
    let mut kubeconfig = admin(cluster);
    kubeconfig["clusters"][0]["cluster"]["server"] =
        format!("https://{host}:{}", cluster.port).into();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "localhost".into();
    kubeconfig
}

/// kubectl and `audit`, each with these files in place of those in /etc.
fn with_etc(cluster: &Cluster, files: &[(&str, &str)], variables: &[(&str, &str)]) -> [Run; 2] {
    let (etc, kubeconfig) = (sa_testkit::process::scratch(), by_name(cluster, "api.cluster.test"));
    files.iter().for_each(|(name, content)| fs::write(etc.path().join(name), content).unwrap());
    let [kubectl, ours] =
        [tools::tool("kubectl"), tools::product()].map(|command| command.get_program().to_owned());
    [(kubectl, &["get", "--raw=/version"][..]), (ours, &["audit"])].map(|(program, arguments)| {
        let mut command = Command::new("unshare");
        command
            .args([
                "--map-root-user",
                "--mount",
                "sh",
                "-c",
                r#"mount --bind "$0" /etc && exec "$@""#,
            ])
            .args([etc.path().as_os_str(), &program])
            .args(arguments)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("KUBECONFIG", cluster.new_file(kubeconfig.to_string()))
            .envs(variables.iter().copied());
        run(&mut command, "").exits(0)
    })
}

#[test]
fn a_proxy_url_takes_a_password_speaks_http_or_socks_and_has_no_exceptions() {
    let cluster = Cluster::take();
    let proxy = ForwardProxy::start(cluster.port, "user", "p@ss");
    for (scheme, password) in [("http", "p%40ss"), ("socks5", "p%40ss"), ("http", "p@ss")] {
        let (mut kubeconfig, before) = (by_name(&cluster, "127.0.0.1"), proxy.tunnels());
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] =
            format!("{scheme}://user:{password}@127.0.0.1:{}", proxy.port).into();
        let file = cluster.new_file(kubeconfig.to_string());
        beside_kubectl(&cluster, |command| command.env("KUBECONFIG", &file).env("NO_PROXY", "*"))
            .exits(0);
        let after_both = proxy.tunnels();
        run(tools::product().arg("audit").env("KUBECONFIG", &file).env("NO_PROXY", "*"), "")
            .exits(0);
        assert!(before < after_both && after_both < proxy.tunnels());
    }
}

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    let cluster = Cluster::take();
    let proxy = ForwardProxy::start(cluster.port, "user", "pass");
    let (url, our_port) =
        (format!("user:pass@127.0.0.1:{}", proxy.port), format!("cluster.test:{}", cluster.port));
    let cases = [
        ("other.test,", 2),
        ("other.test, cluster.test,", 0),
        ("*.cluster.test", 0),
        (".api.cluster.test", 2),
        ("cluster.test:1", 2),
        (&our_port, 0),
        ("10.0.0.0/8,[::1]:80,not a host,ster.test", 2),
        ("*", 0),
    ];
    let etc = [("hosts", "127.0.0.1 api.cluster.test"), ("nsswitch.conf", "hosts: files")];
    for (no_proxy, tunnels) in cases {
        let before = proxy.tunnels();
        with_etc(&cluster, &etc, &[("https_proxy", &url), ("NO_PROXY", no_proxy)]);
        assert_eq!(proxy.tunnels() - before, tunnels, "{no_proxy}");
    }
}

#[test]
fn a_silent_first_address_is_survived() {
    let cluster = Cluster::take();
    // Once its backlog is full, the kernel drops further attempts without a word.
    let silent = TcpListener::bind(("127.0.0.2", cluster.port)).unwrap();
    sa_testkit::process::shrink_backlog(&silent);
    let connect = || {
        TcpStream::connect_timeout(
            &silent.local_addr().unwrap(),
            std::time::Duration::from_millis(200),
        )
        .ok()
    };
    let _backlog = Vec::from_iter(std::iter::from_fn(connect));
    let hosts = "127.0.0.2 api.cluster.test\n127.0.0.3 api.cluster.test\n";
    let _relay = sa_testkit::relay::Relay::start_at(
        ([127, 0, 0, 3], cluster.port).into(),
        cluster.port,
        Default::default(),
    );
    with_etc(
        &cluster,
        &[("hosts", hosts), ("host.conf", "multi on"), ("nsswitch.conf", "hosts: files")],
        &[],
    );
}

/// Only root can take port 53.
#[test]
fn as_root_a_silent_name_server_is_survived() {
    let cluster = Cluster::take();
    let address = format!("127.53.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
    let _silent = UdpSocket::bind((&*address, 53)).unwrap();
    let resolver = format!("nameserver {address}\nsearch .\noptions attempts:1\n");
    let etc = [
        ("resolv.conf", &*resolver),
        ("nsswitch.conf", "hosts: dns files"),
        ("hosts", "127.0.0.1 api.cluster.test"),
    ];
    with_etc(&cluster, &etc, &[]);
}

#[test]
fn reads_are_retried_after_429_and_5xx() {
    let cluster = Cluster::take();
    let proxy = Proxy::start(&cluster);
    let kubeconfig = flag("kubeconfig", cluster.admin_kubeconfig_at(proxy.port));
    for fault in [429, 500, 503]
        .map(|code| Fault::Reply(code, "later".into()))
        .into_iter()
        .chain([Fault::LoseReply])
    {
        let once = ["jwks", "secrets", "serviceaccounts"]
            .map(|resource| proxy.nth(1, move |call| call.resource == resource, fault.clone()));
        cluster.cli(&["audit", "-A", &kubeconfig]).exits(0);
        assert!(once.iter().all(|rule| rule.hits() == 1));
    }
}

#[test]
fn a_server_that_keeps_sending_goaway_fails_no_command_and_stops_no_work() {
    let cluster =
        Cluster::new(Options { flags: vec!["--goaway-chance=0.02".into()], ..Options::default() });
    let controller = cluster.controller(&[]);
    for _ in 0..15 {
        let ns = cluster.namespace();
        ns.account("a", &["s0"]);
        (0..20).for_each(|index| drop(ns.secret(&format!("s{index}"), "a")));
    }
    wait::until("every Secret to be filled", || {
        cluster
            .api
            .list(SECRETS, "", ONLY_TOKENS)
            .iter()
            .all(|secret| !data(secret, "token").is_empty())
    });
    controller.stop();
    // Each makes some 90 requests at once.
    (0..10).for_each(|_| drop(cluster.cli(&["audit", "-A", "--rules=ours"]).exits(0)));
}
