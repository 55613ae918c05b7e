//! A real Vault on loopback, with TLS and the transit engine.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Api,
    control_plane::flag,
    objects::text,
    pki::Authority,
    process::{Process, free_port, scratch},
    tools::tool,
    wait,
};

pub struct Vault {
    /// With the root token.
    pub api: Api,
    pub process: Option<Process>,
    authority: Authority,
    url: String,
    unseal_key: Value,
    folder: TempDir,
}

impl Vault {
    pub fn create() -> Self {
        let (authority, address) = (Authority::generate(), format!("127.0.0.1:{}", free_port()));
        let (url, server) = (format!("https://{address}"), authority.issue("vault"));
        let api = Api::new(&url, &authority.pem(), "none");
        let mut vault =
            Self { api, process: None, authority, url, unseal_key: Value::Null, folder: scratch() };
        let listener = json!({ "address": address, "tls_cert_file": vault.write("server.crt", &server.certificate), "tls_key_file": vault.write("server.key", &server.key) });
        let storage = json!({ "file": { "path": vault.folder.path().join("data") } });
        let config = json!({ "storage": storage, "listener": { "tcp": listener }, "disable_mlock": true, "disable_clustering": true, "api_addr": vault.url });
        vault.write("config.json", &config.to_string());
        vault.spawn();
        let keys = vault.post("sys/init", json!({ "secret_shares": 1, "secret_threshold": 1 }));
        (vault.api, vault.unseal_key) =
            (vault.api.with_token(text(&keys["root_token"])), keys["keys"][0].clone());
        vault.unseal();
        vault.post("sys/mounts/transit", json!({ "type": "transit" }));
        vault.post("sys/auth/cert", json!({ "type": "cert" }));
        let policy = r#"path "transit/sign/*" { capabilities = ["update"] } path "transit/keys/*" { capabilities = ["read"] }"#;
        vault.post("sys/policies/acl/signer", json!({ "policy": policy }));
        vault
    }

    /// After `process` was dropped.
    pub fn start(&mut self) {
        self.spawn();
        self.unseal();
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.api.must("POST", &format!("/v1/{path}"), &body)
    }

    /// Creates a key such as `rsa-2048`, named after its kind. `login` is from one of the two below.
    pub fn key(&self, kind: &str, login: &str) -> String {
        self.post(&format!("transit/keys/{kind}"), json!({ "type": kind }));
        let ca = self.write("ca.crt", &self.authority.pem());
        format!("{}/v1/transit/keys/{kind}?ca-file={}&{login}", self.url, ca.display())
    }

    /// Puts a new token in the token file. Returns the way to log in with it, and the token.
    pub fn token_login(&self) -> (String, String) {
        let reply = self.post("auth/token/create", json!({ "policies": ["signer"] }));
        let token = text(&reply["auth"]["client_token"]);
        (
            format!("token-file={}", self.write("token", &format!("{token}\n")).display()),
            token.into(),
        )
    }

    /// Each login lasts for `ttl`.
    pub fn certificate_login(&self, ttl: &str) -> String {
        let role = json!({ "certificate": self.authority.pem(), "token_policies": ["signer"], "token_ttl": ttl });
        self.post("auth/cert/certs/signer", role);
        let client = self.authority.issue("signer");
        let [certificate, key] = [("client.crt", client.certificate), ("client.key", client.key)]
            .map(|(name, pem)| self.write(name, &pem));
        format!("cert-file={}&key-file={}", certificate.display(), key.display())
    }

    fn spawn(&mut self) {
        let config = flag("config", self.folder.path().join("config.json"));
        self.process = Some(Process::spawn(tool("vault").env_clear().args(["server", &config])));
        wait::until("Vault to listen", || {
            self.api.request("GET", "/v1/sys/health", &Value::Null).0 != 0
        });
    }

    fn unseal(&self) {
        self.post("sys/unseal", json!({ "key": self.unseal_key }));
        wait::until("Vault to be active", || {
            self.api.request("GET", "/v1/sys/health", &Value::Null).0 == 200
        });
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        let (staged, path) = (self.folder.path().join("new"), self.folder.path().join(name));
        fs::write(&staged, content).and(fs::rename(&staged, &path)).expect("a writable folder");
        path
    }
}
