//! A running sa-controller-manager, seen from outside.

use std::{
    io::{Read, Write},
    net::TcpStream,
    ops::{Deref, DerefMut},
    process::Command,
};

use serde_json::json;

use crate::{
    ControlPlane,
    control_plane::flag,
    process::{Process, free_port},
    tools, wait,
};

/// An election quick enough to wait out.
pub const QUICK_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=3s",
    "--leader-elect-renew-deadline=2s",
    "--leader-elect-retry-period=300ms",
];

/// A Secret's creation time cannot be backdated, so the year is shortened instead.
pub const QUICK_CLEANER: [&str; 2] = [
    "--legacy-service-account-token-clean-up-period=1s",
    "--legacy-service-account-token-clean-up-interval=300ms",
];

pub struct Controller {
    process: Process,
    pub port: u16,
}

impl Controller {
    /// The flags that an operator would give: its own identity, the key and the CA. `port` is the
    /// API server's or a proxy's. A later flag overrides any of these.
    pub fn flags(plane: &ControlPlane, port: u16) -> [String; 3] {
        [
            flag(
                "kubeconfig",
                plane.kubeconfig(port, json!({ "token": plane.controller_token() })),
            ),
            flag("service-account-private-key-file", plane.path("sa.key")),
            flag("root-ca-file", plane.path("ca.crt")),
        ]
    }

    /// Starts it on its defaults plus `flags`, and waits until it is ready.
    pub fn start(plane: &ControlPlane, flags: &[&str]) -> Self {
        Self::launch(plane, plane.port, flags).ready()
    }

    pub fn launch(plane: &ControlPlane, port: u16, flags: &[&str]) -> Self {
        Self::spawn(tools::product().args(Self::flags(plane, port)).args(flags))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let port = free_port();
        Self {
            process: Process::spawn(
                command.arg(format!("--metrics-bind-address=127.0.0.1:{port}")),
            ),
            port,
        }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        wait::until("the controller to be ready", || {
            assert!(!self.process.has_exited(), "the controller exited");
            // Some tests start it with a key that cannot sign.
            self.get("/readyz?exclude=signing-key").0 == 200
        });
        self
    }

    #[track_caller]
    pub fn leading(self) -> Self {
        wait::until("the controller to lead", || self.is_leading());
        self
    }

    /// Stops it as a kubelet would.
    #[track_caller]
    pub fn stop(mut self) {
        self.signal(crate::process::Signal::TERM);
        assert!(self.wait().success(), "it did not stop cleanly");
    }

    pub fn is_leading(&self) -> bool {
        self.metric("leader_election_master_status") == 1.
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        http_get(self.port, path)
    }

    /// The sum of the series with this name whose labels contain the given text, as in
    /// `name{reason="Unused"`. It must match at least one.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        sum(&self.get("/metrics").1, selector)
            .unwrap_or_else(|| panic!("no series matches {selector}"))
    }

    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, condition: impl Fn(f64) -> bool) {
        wait::until(selector, || sum(&self.get("/metrics").1, selector).is_some_and(&condition));
    }

    /// Waits until no key is queued or being worked on.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        // Each new low of the backlog renews the patience, so a slow machine fails no test.
        let mut lowest = f64::INFINITY;
        while lowest > 0. {
            lowest = wait::until_some("the queues to drain", || {
                let metrics = self.get("/metrics").1;
                let is_working = sum(&metrics, "workqueue_unfinished_work_seconds")? > 0.;
                let left = sum(&metrics, "workqueue_depth")? + f64::from(is_working);
                (left < lowest).then_some(left)
            });
        }
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait::until(&format!("a log line with {text:?}"), || self.output().contains(text));
    }
}

/// Whatever else a test is about, no credential may have reached the log.
impl Drop for Controller {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_no_credential(&self.output());
        }
    }
}

/// Looks for the start of a JWT or of a private key, plain or in base64, of a Vault token, or of our PINs.
#[track_caller]
pub fn assert_no_credential(text: &str) {
    for start in [
        "eyJhbGci",
        "eyJpc3Mi",
        "ZXlKaGJHY2",
        "PRIVATE KEY-----",
        "IBADANBgkqhkiG9w0",
        "AgEAMBMGByqGSM49",
        "hvs.",
        "pin-0",
    ] {
        assert!(!text.contains(start), "a credential was shown: {start}...");
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Controller {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// Sums the matching series of a scrape. The product's own prefix may be left out.
pub fn sum(scrape: &str, selector: &str) -> Option<f64> {
    let (name, labels) = selector.split_once('{').unwrap_or((selector, ""));
    let value = |line: &str| {
        let rest =
            line.strip_prefix("sa_controller_manager_").unwrap_or(line).strip_prefix(name)?;
        (rest.starts_with([' ', '{']) && rest.contains(labels))
            .then(|| rest.rsplit(' ').next()?.parse::<f64>().ok())?
    };
    scrape.lines().filter_map(value).reduce(|sum, value| sum + value)
}

/// The status code and body of a plain HTTP GET on loopback. The code is 0 if there was no reply.
pub fn http_get(port: u16, path: &str) -> (u16, String) {
    let exchange = || {
        let (mut stream, mut reply) =
            (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
        stream.set_read_timeout(Some(wait::PATIENCE)).ok()?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        stream.read_to_string(&mut reply).ok()?;
        Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
    };
    exchange().unwrap_or_default()
}
