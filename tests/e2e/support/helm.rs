//! Real Helm against the test's API server, and a stand-in for the kubelet that is not there.

use std::{path::Path, process::Command};

use sa_testkit::process::scratch;
use tempfile::TempDir;

use super::*;

pub const DEPLOYMENTS: Kind = Kind("apps/v1", "deployments");
pub const RULES: Kind = Kind("monitoring.coreos.com/v1", "prometheusrules");

pub struct Helm<'a> {
    pub cluster: &'a Cluster,
    /// `helm` or `helm3`.
    pub tool: &'static str,
}

impl<'a> Helm<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, tool: "helm" }
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        let mut helm = tools::tool(self.tool);
        helm.current_dir(tools::chart())
            .env("KUBECONFIG", self.cluster.admin_kubeconfig())
            .env("HOME", self.cluster.path(""));
        run(helm.args(arguments).arg("--namespace=kube-system"), "")
    }

    /// Installs or upgrades the release, and returns its Pod spec.
    #[track_caller]
    pub fn deploy(&self, arguments: &[&str]) -> Value {
        self.run(&[&["upgrade", "--install", "--reset-values", ACCOUNT, "."], arguments].concat())
            .exits(0);
        wait::until("RBAC to take effect", || {
            self.cluster.allows(&json!({ "verb": "list", "resource": "serviceaccounts" }))
        });
        let get = |kind| self.cluster.api.get(kind, "kube-system", ACCOUNT);
        let workload = get(DEPLOYMENTS).or_else(|| get(Kind("apps/v1", "daemonsets")));
        workload.unwrap()["spec"]["template"]["spec"].take()
    }

    /// The spec of the Pod that `helm test` would run.
    pub fn test_pod(&self) -> Value {
        let hooks = self.cluster.new_file(self.run(&["get", "hooks", ACCOUNT]).exits(0).stdout);
        let admitted = tools::stdout(
            self.cluster.kubectl().args(["create", "--dry-run=server", "-o=json", "-f"]).arg(hooks),
        );
        serde_json::from_str::<Value>(&admitted).unwrap()["spec"].take()
    }
}

/// Stores the cluster's key and CA in the Secret `keys`.
pub fn create_key_secret(cluster: &Cluster, key: &SigningKey) {
    let secret =
        with_data(named("keys"), &[("sa.key", &key.private), ("ca.crt", &cluster.authority.pem())]);
    cluster.api.create(SECRETS, "kube-system", &secret);
}

/// The Prometheus Operator's kinds, without its schemas.
pub fn create_monitoring_kinds(cluster: &Cluster) {
    let definitions = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions");
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let (plural, schema) = (
            kind.to_lowercase() + "s",
            json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true }),
        );
        let spec = json!({
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
        });
        cluster.api.create(
            definitions,
            "",
            &merged(named(&format!("{plural}.monitoring.coreos.com")), json!({ "spec": spec })),
        );
        wait::until("the kind to be served", || {
            cluster
                .api
                .request("GET", "/apis/monitoring.coreos.com/v1", &Value::Null)
                .1
                .to_string()
                .contains(&plural)
        });
    }
}

/// A Pod's container, with its arguments, environment and volumes, in a mount namespace of its own.
pub struct Container {
    pub command: Command,
    _root: TempDir,
}

impl Container {
    pub fn of(cluster: &Cluster, pod: &Value) -> Self {
        let (root, container) = (scratch(), &pod["containers"][0]);
        std::fs::create_dir_all(root.path().join("etc")).unwrap();
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"])
                .iter()
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            let path = root.path().join(text(&mount["mountPath"]).trim_start_matches('/'));
            for (file, content) in files(cluster, pod, volume) {
                let file = if file.is_empty() { path.clone() } else { path.join(file) };
                std::fs::create_dir_all(file.parent().unwrap()).unwrap();
                std::fs::write(file, content).unwrap();
            }
        }
        let script =
            r#"mount --bind "$0/etc" /etc && mount --bind "$0/var/run" /var/run && exec "$@""#;
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "sh", "-c", script])
            .arg(root.path())
            .arg(tools::product_path());
        command.args(items(&container["args"]).iter().map(text));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", cluster.port.to_string());
        for variable in items(&container["env"]) {
            let from_node = variable["valueFrom"]["fieldRef"]["fieldPath"] == "status.hostIP";
            command.env(
                text(&variable["name"]),
                if from_node { "127.0.0.1" } else { text(&variable["value"]) },
            );
        }
        Self { command, _root: root }
    }

    pub fn start(&mut self) -> Controller {
        Controller::spawn(&mut self.command).ready()
    }
}

/// A volume's files by name. A volume that is one file has the empty name.
fn files(cluster: &Cluster, pod: &Value, volume: &Value) -> Vec<(String, String)> {
    let stored = |kind, name: &Value| {
        cluster
            .api
            .get(kind, "kube-system", text(name))
            .unwrap_or_else(|| panic!("{volume} cannot be mounted"))
    };
    if let Some(path) = volume["hostPath"]["path"].as_str() {
        let on_node = Path::new(path).strip_prefix("/etc/kubernetes/pki").unwrap();
        vec![(String::new(), std::fs::read_to_string(cluster.path(on_node)).unwrap())]
    } else if volume["secret"].is_object() {
        let secret = stored(SECRETS, &volume["secret"]["secretName"]);
        items(&volume["secret"]["items"])
            .iter()
            .map(|item| (text(&item["path"]).into(), data(&secret, text(&item["key"]))))
            .collect()
    } else if volume["configMap"].is_object() {
        vec![(
            "ca.crt".into(),
            text(&stored(CONFIG_MAPS, &volume["configMap"]["name"])["data"]["ca.crt"]).into(),
        )]
    } else {
        let [source] = items(&volume["projected"]["sources"]) else {
            panic!("{volume} is more than a token")
        };
        let token =
            cluster.api.request_token("kube-system", text(&pod["serviceAccountName"]), &json!({}));
        vec![(text(&source["serviceAccountToken"]["path"]).into(), token)]
    }
}
