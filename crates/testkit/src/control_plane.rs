//! etcd and kube-apiserver on loopback, with no controllers.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Api, Kind,
    audit::{self, AuditLog},
    objects::encode,
    pki::{Authority, SigningKey},
    process::{Process, free_port, scratch},
    relay::Relay,
    tools::{self, tool},
    wait,
};

pub const ISSUER: &str = "https://kubernetes.default.svc";
pub const ADMIN: &str = "admin";
/// The account in kube-system that `install_rbac` is expected to create.
pub const ACCOUNT: &str = "sa-controller-manager";

#[derive(Clone, Default)]
pub struct Options {
    pub audit: bool,
    /// Keys that the server trusts besides its own.
    pub other_keys: Vec<SigningKey>,
    /// The socket of an ExternalJWTSigner, which replaces the server's key files.
    pub signing_endpoint: Option<String>,
    /// The server's own key. By default, a new RSA key.
    pub key: Option<SigningKey>,
    pub flags: Vec<String>,
}

pub struct ControlPlane {
    /// With every permission.
    pub api: Api,
    pub authority: Authority,
    pub key: SigningKey,
    pub port: u16,
    pub options: Options,
    admin_token: String,
    etcd_ports: [u16; 2],
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    files: AtomicU32,
    directory: TempDir,
}

/// Another API server on the same etcd. It stops when it is dropped.
pub struct SecondServer {
    pub port: u16,
    pub etcd_link: Relay,
    process: Option<Process>,
}

impl SecondServer {
    pub fn start(&mut self, plane: &ControlPlane) {
        self.process =
            Some(plane.spawn_api_server(self.port, self.etcd_link.port, audit::FILES[1]));
    }

    pub fn stop(&mut self) {
        self.process = None;
    }
}

impl ControlPlane {
    pub fn start(options: Options) -> Self {
        let (authority, port) = (Authority::generate(), free_port());
        let admin_token = format!("{:032x}", fastrand::u128(..));
        let plane = Self {
            api: Api::new(&url(port), &authority.pem(), &admin_token),
            key: options.key.clone().unwrap_or_else(SigningKey::rsa),
            etcd_ports: [free_port(), free_port()],
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            files: AtomicU32::new(0),
            directory: scratch(),
            authority,
            port,
            options,
            admin_token,
        };
        let server = plane.authority.issue("kube-apiserver");
        plane.write("ca.crt", plane.authority.pem());
        plane.write("server.crt", server.certificate);
        plane.write("server.key", server.key);
        plane.write("sa.key", &plane.key.private);
        plane.write("tokens.csv", format!("{},{ADMIN},1,system:masters\n", plane.admin_token));
        plane.write("audit.json", audit::policy().to_string());
        fs::copy(plane.admin_kubeconfig_at(port), plane.admin_kubeconfig())
            .expect("a writable folder");
        plane.trust(&plane.options.other_keys);
        plane.start_etcd();
        plane.start_api_server();
        plane
    }

    /// Sets the keys that the API server trusts besides its own, from its next start.
    pub fn trust(&self, others: &[SigningKey]) {
        self.write(
            "sa.pub",
            String::from_iter([&self.key].into_iter().chain(others).map(|key| &*key.public)),
        );
    }

    pub fn start_etcd(&self) {
        let [client, peer] = self.etcd_ports.map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = tool("etcd");
        etcd.current_dir(self.directory.path())
            .args(["--data-dir=etcd", "--unsafe-no-fsync"])
            .args([
                format!("--listen-client-urls={client}"),
                format!("--advertise-client-urls={client}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster=default={peer}"),
            ]);
        *self.etcd.lock() = Some(Process::spawn(&mut etcd));
    }

    pub fn stop_etcd(&self) {
        if let Some(mut etcd) = self.etcd.lock().take() {
            // Without fsync, only an orderly stop is sure to keep what was written.
            etcd.signal(crate::process::Signal::TERM);
            etcd.wait();
        }
    }

    pub fn start_api_server(&self) {
        let server = self.spawn_api_server(self.port, self.etcd_ports[0], audit::FILES[0]);
        *self.api_server.lock() = Some(server);
    }

    pub fn second_server(&self) -> SecondServer {
        let etcd_link = Relay::start(self.etcd_ports[0], Duration::ZERO);
        let mut second = SecondServer { port: free_port(), etcd_link, process: None };
        second.start(self);
        second
    }

    fn spawn_api_server(&self, port: u16, etcd_port: u16, audit_file: &str) -> Process {
        let mut command = tool("kube-apiserver");
        command.current_dir(self.directory.path()).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            &format!("--secure-port={port}"),
            &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
            &format!("--api-audiences={ISSUER}"),
        ]);
        if !self.options.flags.iter().any(|flag| flag.starts_with("--service-account-issuer")) {
            command.arg(format!("--service-account-issuer={ISSUER}"));
        }
        match &self.options.signing_endpoint {
            Some(endpoint) => command.arg(format!("--service-account-signing-endpoint={endpoint}")),
            None => command.args([
                "--service-account-key-file=sa.pub",
                "--service-account-signing-key-file=sa.key",
            ]),
        };
        // What later releases have on by default.
        let gates = [
            (29..30, "ServiceAccountTokenJTI=true,ServiceAccountTokenNodeBindingValidation=true"),
            (29..31, "ServiceAccountTokenNodeBinding=true"),
            (32..34, "ExternalServiceAccountTokenSigner=true"),
        ];
        let gates = gates.iter().filter(|(minors, _)| minors.contains(&tools::kubernetes_minor()));
        command.arg(format!(
            "--feature-gates={}",
            Vec::from_iter(gates.map(|(_, gates)| *gates)).join(",")
        ));
        if self.options.audit {
            command.args([
                "--audit-policy-file=audit.json",
                &flag("audit-log-path", audit_file),
                "--audit-log-maxsize=10000",
            ]);
        }
        let mut server = Process::spawn(command.args(&self.options.flags));
        let api = Api::new(&url(port), &self.authority.pem(), &self.admin_token);
        let api = if port == self.port { &self.api } else { &api };
        wait::until("kube-apiserver to be ready", || {
            assert!(!server.has_exited(), "kube-apiserver exited");
            ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"]
                .iter()
                .all(|path| api.request("GET", path, &Value::Null).0 == 200)
        });
        server
    }

    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Stops everything, and keeps a copy of etcd's data for `restore`.
    pub fn save(&self) {
        self.copy_data("etcd", "saved");
    }

    /// The same, and starts everything again.
    pub fn snapshot(&self) {
        self.save();
        self.start_etcd();
        self.start_api_server();
    }

    /// Starts everything anew on the saved data.
    pub fn restore(&self) {
        self.copy_data("saved", "etcd");
        self.start_etcd();
        self.start_api_server();
    }

    fn copy_data(&self, from: &str, to: &str) {
        self.stop_api_server();
        self.stop_etcd();
        let _ = fs::remove_dir_all(self.path(to));
        tools::stdout(Command::new("cp").arg("-R").args([self.path(from), self.path(to)]));
    }

    pub fn api_server<T>(&self, inspect: impl FnOnce(&Process) -> T) -> T {
        inspect(self.api_server.lock().as_ref().expect("the API server is running"))
    }

    /// Applies the manifest that gives the controllers their identity and permissions.
    pub fn install_rbac(&self, manifest: &str) {
        tools::stdout(
            self.kubectl().args(["apply", "--validate=false", "-f"]).arg(self.new_file(manifest)),
        );
        let lease = json!({ "verb": "create", "group": "coordination.k8s.io", "resource": "leases", "namespace": "kube-system" });
        for permission in [json!({ "verb": "update", "resource": "secrets" }), lease] {
            wait::until("RBAC to take effect", || self.allows(&permission));
        }
    }

    /// Removes a namespace and what it holds, which is otherwise the namespace controller's job.
    pub fn remove_namespace(&self, namespace: &str) {
        use crate::api::{ACCOUNTS, CONFIG_MAPS, NAMESPACES, PODS, SECRETS};
        self.api.request("DELETE", &NAMESPACES.path("", namespace), &Value::Null);
        for kind in [SECRETS, ACCOUNTS, CONFIG_MAPS, PODS] {
            self.api.must("DELETE", &kind.path(namespace, ""), &json!({ "gracePeriodSeconds": 0 }));
            for held in self.api.list(kind, namespace, "") {
                let released = json!({ "metadata": { "finalizers": null } });
                self.api.request(
                    "PATCH",
                    &kind.path(namespace, crate::objects::name(&held)),
                    &released,
                );
            }
        }
        self.api.request(
            "PUT",
            &(NAMESPACES.path("", namespace) + "/finalize"),
            &crate::objects::named(namespace),
        );
    }

    /// Whether the controllers' account has a permission.
    pub fn allows(&self, attributes: &Value) -> bool {
        self.allows_user(&format!("system:serviceaccount:kube-system:{ACCOUNT}"), attributes)
    }

    pub fn allows_user(&self, user: &str, attributes: &Value) -> bool {
        let review = json!({ "spec": { "user": user, "resourceAttributes": attributes } });
        self.api.create(Kind("authorization.k8s.io/v1", "subjectaccessreviews"), "", &review)["status"]
            ["allowed"]
            == true
    }

    /// A token of the controllers' account.
    pub fn controller_token(&self) -> String {
        self.api.request_token("kube-system", ACCOUNT, &json!({ "expirationSeconds": 7 * 86_400 }))
    }

    /// Writes a kubeconfig for this server, or for a proxy to it on another port.
    pub fn kubeconfig(&self, port: u16, user: Value) -> PathBuf {
        self.new_file(format!("{:#}\n", self.kubeconfig_json(port, user)))
    }

    pub fn kubeconfig_json(&self, port: u16, user: Value) -> Value {
        let cluster = json!({ "server": url(port), "certificate-authority-data": encode(self.authority.pem()) });
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{ "name": "local", "context": { "cluster": "local", "user": "local" } }],
            "clusters": [{ "name": "local", "cluster": cluster }],
            "users": [{ "name": "local", "user": user }],
        })
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.path("admin.kubeconfig")
    }

    pub fn admin_kubeconfig_at(&self, port: u16) -> PathBuf {
        self.kubeconfig(port, json!({ "token": self.admin_token }))
    }

    pub fn kubectl(&self) -> Command {
        let mut kubectl = tool("kubectl");
        kubectl
            .env("KUBECONFIG", self.admin_kubeconfig())
            .env("KUBECACHEDIR", self.path("kubectl-cache"));
        kubectl
    }

    pub fn audit_from_now(&self) -> AuditLog {
        AuditLog::from_now(self.directory.path())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn new_file(&self, content: impl AsRef<[u8]>) -> PathBuf {
        self.write(&format!("file-{}", self.files.fetch_add(1, Ordering::Relaxed)), content)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).expect("a writable folder");
        self.path(name)
    }
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// `--name=path`, as one argument.
pub fn flag(name: &str, path: impl AsRef<Path>) -> String {
    format!("--{name}={}", path.as_ref().display())
}
