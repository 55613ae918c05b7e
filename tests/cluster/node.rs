//! A shell on one node.

use std::{
    io::Write,
    process::{Command, Output, Stdio},
    time::Duration,
};

use sa_testkit::{objects::token_secret, tools, wait};

/// A static Pod can take minutes to restart on a busy machine.
const PATIENCE: Duration = Duration::from_secs(240);

pub const OURS: &str = "-n kube-system -l app.kubernetes.io/component=controller";

pub struct Node {
    pub container: String,
    pub name: String,
    pub address: String,
}

impl Node {
    /// Runs a script that must succeed, in a folder that holds `charts/`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|problem| panic!("{script}\n{problem}"))
    }

    pub fn attempt(&self, script: &str) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.exec(script, "");
        let [stdout, stderr] = [stdout, stderr].map(String::from_utf8_lossy_owned);
        if status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
    }

    /// Repeats a script until it succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) -> String {
        wait::within(PATIENCE, script, || self.attempt(&format!("({script}) || ! sleep 1")).ok())
    }

    /// Replaces a file in one step, since the kubelet reads manifests as they appear.
    #[track_caller]
    pub fn write(&self, path: &str, content: &str) {
        let script = format!("cat >/work/new && mkdir -p $(dirname {path}) && mv /work/new {path}");
        assert!(self.exec(&script, content).status.success(), "cannot write {path}");
    }

    /// Changes the lines of a static Pod's manifest. `None` removes one.
    pub fn edit_manifest(&self, pod: &str, edit: impl Fn(&str) -> Option<String>) {
        let path = format!("/etc/kubernetes/manifests/{pod}.yaml");
        let lines = Vec::from_iter(self.sh(&format!("cat {path}")).lines().filter_map(edit));
        self.write(&path, &(lines.join("\n") + "\n"));
    }

    /// Waits until a static Pod is ready with a command line that has `text`.
    #[track_caller]
    pub fn wait_for_static_pod(&self, pod: &str, text: &str) {
        self.until(&format!("pgrep -af '^{pod} ' | grep -F -- '{text}'"));
        let pod = format!("-n kube-system pod/{pod}-{}", self.name);
        self.until(&format!("kubectl get {pod} -o jsonpath='{{.spec}}' | grep -F -- '{text}'"));
        self.until(&format!("kubectl wait --for=condition=Ready {pod}"));
    }

    /// Creates a token Secret in `default`, and saves its token, once that works, as `/work/NAME`.
    #[track_caller]
    pub fn fill(&self, secret: &str) {
        self.until("kubectl get serviceaccount default");
        self.sh(&format!("echo '{}' | kubectl create -f -", token_secret(secret, "default")));
        self.until(&format!("{} >{secret} && test -s {secret}", token_in(secret)));
        self.wait_for_status(secret, 200);
    }

    /// Waits until the API server answers the token in a file with `status`.
    #[track_caller]
    pub fn wait_for_status(&self, file: &str, status: u16) {
        self.until(&format!(
            r#"curl -so /dev/null -w '%{{http_code}}' --cacert /etc/kubernetes/pki/ca.crt \
               -H "Authorization: Bearer $(cat {file})" https://{}:6443/api | grep {status}"#,
            self.address
        ));
    }

    /// Makes a certificate that is no part of the cluster, as `/work/other.crt`, and gives a line of it.
    pub fn make_other_ca(&self) -> String {
        self.sh("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout other.key -out other.crt");
        self.sh("sed -n 5p other.crt").trim().into()
    }

    pub fn docker(&self, arguments: &[&str]) {
        tools::stdout(Command::new("docker").args(arguments).arg(&self.container));
    }

    fn exec(&self, script: &str, input: &str) -> Output {
        let mut docker = Command::new("docker");
        docker.args(["exec", "-i", "-w", "/work", &self.container, "bash", "-ec", script]);
        docker.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = docker.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }
}

/// A command that prints the token of a Secret in `default`.
pub fn token_in(secret: &str) -> String {
    format!("kubectl get secret {secret} -o jsonpath='{{.data.token}}' | base64 -d")
}
