//! What the tests are written in. Each takes a control plane to itself, and namespaces in it.

mod cluster;
mod command;
pub mod helm;
mod namespace;
pub mod prometheus;
mod workloads;

pub use cluster::Cluster;
pub use command::{Run, run};
pub use namespace::Namespace;
pub use sa_testkit::{
    Controller, Kind,
    api::*,
    control_plane::{ACCOUNT, Options, flag},
    controller::{QUICK_CLEANER, QUICK_LEASE, assert_no_credential},
    objects::*,
    pki::{Authority, SigningKey},
    process::Signal,
    proxy::{Call, Fault, Proxy},
    stock, tools, wait,
};
pub use serde_json::{Value, json};
pub use workloads::{create_idle_workloads, create_pod};

pub const KEY_FLAG: &str = "service-account-private-key-file";
pub const KEEP: &str = "sa-controller-manager/keep";
/// What values-managed.yaml runs.
pub const MANAGED: &str = "--controllers=token-renewal,token-expiry";

pub fn with_data(secret: Value, values: &[(&str, &str)]) -> Value {
    values.iter().fold(secret, |secret, (key, value)| {
        merged(secret, json!({ "data": { *key: encode(value) } }))
    })
}

pub fn bound_to(secret: Value, account_uid: &str) -> Value {
    merged(secret, annotated(json!({ ACCOUNT_UID: account_uid })))
}

/// Keeps an object in existence, terminating, once it is deleted.
pub fn held(object: Value) -> Value {
    merged(object, json!({ "metadata": { "finalizers": ["example.com/hold"] } }))
}

pub fn released() -> Value {
    json!({ "metadata": { "finalizers": null } })
}

/// An object as a backup would hold it.
pub fn backup_of(object: &Value) -> Value {
    let server_set = json!({ "uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null });
    merged(object.clone(), json!({ "metadata": server_set }))
}

pub fn label<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["labels"][name].as_str()
}

pub fn key_id(token: &str) -> String {
    text(&segment(token, 0)["kid"]).into()
}

/// The token with one character of its signature changed.
pub fn forged(token: &str) -> String {
    let (start, end) = token.split_at(token.len() - 10);
    format!("{start}{}{}", if end.starts_with('A') { 'B' } else { 'A' }, &end[1..])
}

/// Replaces a file in one step, as an editor or a kubelet does.
pub fn replace_file(path: &std::path::Path, content: impl AsRef<[u8]>) {
    let staged = path.with_extension("new");
    std::fs::write(&staged, content).unwrap();
    std::fs::rename(staged, path).unwrap();
}
