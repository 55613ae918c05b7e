//! A kubeadm cluster on an internal Docker network, with one etcd in a container of its own.

use std::{
    env,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use sa_testkit::tools;
use serde_json::json;

use crate::node::{Node, OURS};

/// It waits for a pipe from this process to close, which even SIGKILL does.
const JANITOR: &str = r#"cat
    docker ps --all --quiet --filter "label=$0" | xargs -r docker rm --force --volumes
    docker network rm "$0""#;
/// The checks are for a real machine: its kernel's modules, its swap, its init system.
const KUBEADM: &str = "--ignore-preflight-errors=all --config=kubeadm.yaml";
/// Less than `--privileged`, which an engine refuses if it lacks even one capability itself. With a
/// cgroup namespace of its own, the kubelet sees no cgroup of the host's.
const NODE_OPTIONS: &str = "--cgroupns=private --tmpfs=/run:exec
    --cap-add=SYS_ADMIN --cap-add=NET_ADMIN --cap-add=SYS_PTRACE --cap-add=DAC_READ_SEARCH
    --security-opt=seccomp=unconfined --security-opt=apparmor=unconfined
    --security-opt=systempaths=unconfined";
const JOIN_FILES: &str = "{ca.{crt,key},sa.{key,pub},front-proxy-ca.{crt,key}}";

pub struct Cluster {
    pub first: Node,
    network: Network,
}

struct Network {
    name: String,
    /// The first three parts of each address.
    prefix: String,
    images: PathBuf,
    janitor: Child,
}

impl Cluster {
    /// `settings` are added to kubeadm's ClusterConfiguration. The node has no Pod network yet.
    pub fn init(settings: &str) -> Self {
        let network = Network::create();
        let etcd = format!("http://{}.10:2379", network.prefix);
        let urls = ["listen", "advertise"].map(|flag| format!("--{flag}-client-urls={etcd}"));
        let arguments = ["--data-dir=/var/lib/etcd", "--unsafe-no-fsync", &urls[0], &urls[1]];
        network.run("etcd", 10, &["--entrypoint=etcd"], &arguments);

        let cluster = Self { first: network.boot(1), network };
        let (node, version) = (&cluster.first, cluster.first.sh("kubeadm version -o short"));
        let start = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "InitConfiguration",
            "localAPIEndpoint": { "advertiseAddress": node.address },
            "nodeRegistration": { "imagePullPolicy": "Never" },
            "skipPhases": ["addon/coredns"],
        });
        let shared = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {version}\
             imageRepository: images.test\ncontrolPlaneEndpoint: {}\nnetworking: {{podSubnet: 10.244.0.0/16}}\n\
             etcd: {{external: {{endpoints: ['{etcd}']}}}}\n{settings}",
            node.address
        );
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": "cgroupfs",
            "failSwapOn": false,
            "syncFrequency": "5s",
            // The host's disk may be nearly full, and no image could be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": { "nodefs.available": "0%", "imagefs.available": "0%" },
        });
        let proxy = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            // That limit belongs to the host's kernel.
            "conntrack": { "maxPerCore": 0 },
        });
        node.write(
            "kubeadm.yaml",
            &format!("{start}\n---\n{shared}\n---\n{kubelet}\n---\n{proxy}\n"),
        );
        node.sh(&format!("kubeadm init {KUBEADM}"));
        cluster
    }

    /// Adds a second control-plane node.
    pub fn join(&self) -> Node {
        let (first, node) = (&self.first, self.network.boot(2));
        node.write("pki", &first.sh(&format!("tar -cC /etc/kubernetes/pki {JOIN_FILES} | base64")));
        node.write("discovery.conf", &first.sh("cat /etc/kubernetes/admin.conf"));
        let join = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "JoinConfiguration",
            "controlPlane": { "localAPIEndpoint": { "advertiseAddress": node.address } },
            "nodeRegistration": { "imagePullPolicy": "Never" },
            "discovery": {
                "file": { "kubeConfigPath": "discovery.conf" },
                "tlsBootstrapToken": first.sh("kubeadm token create").trim(),
            },
        });
        node.write("kubeadm.yaml", &join.to_string());
        node.sh("mkdir -p /etc/kubernetes/pki && base64 -d pki | tar -xC /etc/kubernetes/pki");
        node.sh(&format!("kubeadm join {KUBEADM}"));
        node
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let report = self.first.attempt(&format!(
                "set +e; tail -n 15 /var/log/kubelet.log
                 kubectl get pods -A -o wide; kubectl events -A --types=Warning | tail; kubectl logs {OURS}"
            ));
            eprintln!("{}", report.unwrap_or_else(|report| report));
        }
    }
}

impl Node {
    pub fn add_pod_network(&self) {
        let subnet = format!("10.244.{}.0/24", self.address.rsplit('.').next().unwrap());
        let ipam =
            json!({ "type": "host-local", "subnet": subnet, "routes": [{ "dst": "0.0.0.0/0" }] });
        let plugins = json!([{ "type": "ptp", "ipMasq": true, "ipam": ipam }]);
        let network = json!({ "cniVersion": "0.4.0", "name": "pods", "plugins": plugins });
        // containerd notices a write there, but not a rename.
        self.sh(&format!("echo '{network}' >/etc/cni/net.d/pods.conflist"));
        self.until(&format!("kubectl wait --for=condition=Ready node/{}", self.name));
    }
}

impl Network {
    fn create() -> Self {
        let images = env::var_os("CLUSTER_IMAGES").expect("run `make test-cluster`").into();
        let name = format!("sa-test-{:08x}", fastrand::u32(..));
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, &name]).process_group(0);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        // This range is set aside for tests.
        let prefix = format!("198.18.{}", fastrand::u8(..));
        let create = ["network", "create", "--internal", &format!("--subnet={prefix}.0/24"), &name];
        tools::stdout(Command::new("docker").args(create));
        Self { name, prefix, images, janitor }
    }

    fn boot(&self, number: u8) -> Node {
        let more = [
            // kube-proxy's Pod asks for every device.
            "--device-cgroup-rule=a *:* rwm".into(),
            format!("--volume={}:/images:ro", self.images.display()),
            format!("--volume={}:/work/charts:ro", tools::repository().join("charts").display()),
        ];
        let options =
            Vec::from_iter(NODE_OPTIONS.split_whitespace().chain(more.iter().map(String::as_str)));
        let node = self.run(&format!("node{number}"), 10 + number, &options, &[]);
        node.until("ctr version");
        node.sh("for image in /images/*.tar; do ctr -n k8s.io images import $image; done");
        node
    }

    fn run(&self, name: &str, host: u8, options: &[&str], arguments: &[&str]) -> Node {
        let (container, address) =
            (format!("{}-{name}", self.name), format!("{}.{host}", self.prefix));
        let tag = self.images.file_name().unwrap().display();
        let mut docker = Command::new("docker");
        docker.args(["run", "--detach", "--pull=never", "--name", &container, "--hostname", name]);
        docker
            .args(["--label", &self.name, "--network", &self.name, "--ip", &address])
            .args(options);
        tools::stdout(docker.arg(format!("sa-controller-manager-test-node:{tag}")).args(arguments));
        Node { container, name: name.into(), address }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Waiting closes the pipe.
        let _ = self.janitor.wait();
    }
}
