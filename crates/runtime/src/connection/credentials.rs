//! A user's token or client certificate, from the kubeconfig or from its exec plugin.
//!
//! kube runs a plugin twice for each client, hides its standard error or else tells it that there is
//! a terminal, and runs it for every request in a token's last minute. Each run can be an MFA prompt.

use std::{
    io::{self, IsTerminal},
    process::{Command, Stdio},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use chrono::{DateTime, TimeDelta, Utc};
use kube::config::{ExecConfig, ExecInteractiveMode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::kubeconfig::{Entry, invalid, without_blanks};

/// After a 401, a plugin is run again, but no sooner than this after its last run.
const SHORTEST_USE: TimeDelta = TimeDelta::seconds(5);

pub(crate) struct Credentials {
    pub token: Option<String>,
    /// A certificate and its key, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// When a plugin gave them.
    issued: Option<DateTime<Utc>>,
    expire: Mutex<Option<DateTime<Utc>>>,
}

/// Shared by all clients of a connection, so that one run of a plugin serves them all.
pub(super) struct Login {
    /// The token, the client certificate and its key.
    pub files: [Option<Vec<u8>>; 3],
    /// With what it is told of the cluster.
    plugin: Option<(ExecConfig, Value)>,
    current: Mutex<Option<Arc<Credentials>>>,
}

impl Credentials {
    pub fn have_expired(&self) -> bool {
        self.expire.lock().is_some_and(|time| time <= Utc::now())
    }

    pub fn note_rejection(&self) {
        *self.expire.lock() = self.issued.map(|issued| issued + SHORTEST_USE);
    }
}

impl Login {
    pub fn take_from(user: &mut Entry, cluster: &Entry, ca: Option<&[u8]>) -> Result<Self, String> {
        let from_oidc = user.fields["auth-provider"]["config"]["id-token"].as_str();
        let inline = user.text("token").or(from_oidc).map(Vec::from);
        let token = user.take_file("tokenFile")?.or(inline);
        let files = [token, user.take_file("client-certificate")?, user.take_file("client-key")?];
        let exec = user.fields.get("exec").filter(|exec| !exec.is_null()).map(without_blanks);
        let exec: Option<ExecConfig> =
            serde_json::from_value(json!(exec)).map_err(|_| invalid(""))?;
        let plugin = exec.filter(|_| files[0].is_none() && files[1].is_none()).map(|mut exec| {
            let in_folder = |path: String| {
                if path.contains('/') { user.folder.join(path).display().to_string() } else { path }
            };
            exec.command = exec.command.map(in_folder);
            let mut told = cluster.fields.clone();
            let mut extensions = cluster.fields["extensions"].as_array().into_iter().flatten();
            let own = extensions.find(|it| it["name"] == "client.authentication.k8s.io/exec");
            told["config"] = json!(own.map(|own| &own["extension"]));
            told["certificate-authority-data"] = json!(ca.map(|ca| BASE64.encode(ca)));
            (exec, told)
        });
        Ok(Self { files, plugin, current: Mutex::default() })
    }

    pub fn credentials(&self) -> Result<Arc<Credentials>, String> {
        let mut current = self.current.lock();
        if let Some(current) = current.as_ref().filter(|current| !current.have_expired()) {
            return Ok(current.clone());
        }
        let status = self.plugin.as_ref().map(|(exec, cluster)| run(exec, cluster)).transpose()?;
        let [token, certificate, key] = match &status {
            Some(status) => ["token", "clientCertificateData", "clientKeyData"]
                .map(|field| status[field].as_str().map(Vec::from)),
            None => self.files.clone(),
        };
        let token = token.as_deref().map(<[u8]>::trim_ascii).filter(|token| !token.is_empty());
        // kube panics on a token that is no valid header value.
        if token.is_some_and(|token| !token.iter().all(u8::is_ascii_graphic)) {
            return Err("its token has spaces or non-ASCII text; give the token alone".into());
        }
        // A time that has already passed, as with a wrong clock, would run the plugin for each request.
        let expires = |status: &Value| status["expirationTimestamp"].as_str()?.parse().ok();
        let credentials = Credentials {
            token: token.map(|token| String::from_utf8_lossy(token).into()),
            identity: certificate.filter(|pem| !pem.is_empty()).zip(key.or(Some(Vec::new()))),
            issued: status.as_ref().map(|_| Utc::now()),
            expire: status.as_ref().and_then(expires).filter(|at| *at > Utc::now()).into(),
        };
        Ok(current.insert(credentials.into()).clone())
    }
}

/// Gives the `status` of the plugin's ExecCredential. Nothing of its standard output is ever shown.
fn run(exec: &ExecConfig, cluster: &Value) -> Result<Value, String> {
    let interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err(
            "its credential plugin needs a terminal on standard input, and there is none".into()
        );
    }
    let spec = json!({ "interactive": interactive, "cluster": exec.provide_cluster_info.then_some(cluster) });
    let request = json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec });
    let program = exec.command.as_deref().unwrap_or_default();
    let variables = exec.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    let output = Command::new(program)
        .args(exec.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| {
            let hint = exec.install_hint.as_deref().unwrap_or("install it, or correct its command");
            let hint = Vec::from_iter(hint.trim().lines().map(str::trim)).join(" | ");
            format!("cannot run its credential plugin {program:?}: {error}; {hint}")
        })?;
    let reply: Value = serde_saphyr::from_slice(&output.stdout).unwrap_or_default();
    let has = |field| reply["status"][field].as_str().is_some_and(|text| !text.is_empty());
    match output.status.success() && (has("token") || has("clientCertificateData")) {
        true => Ok(reply["status"].clone()),
        false => Err(format!(
            "its credential plugin failed to give a credential ({}); run {program:?} to see why",
            output.status
        )),
    }
}
