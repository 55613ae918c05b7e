//! The API server's own record of requests: the judge of what a controller really did.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::objects::text;

/// One for each API server.
pub(crate) const FILES: [&str; 2] = ["audit.log", "second-audit.log"];

/// Writes to Secrets and accounts are kept whole, and every other request of a controller in brief.
pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "omitManagedFields": true,
        "rules": [
            { "level": "None", "users": ["system:apiserver"] },
            {
                "level": "RequestResponse",
                "verbs": ["create", "update", "patch", "delete"],
                "resources": [{ "group": "", "resources": ["secrets", "serviceaccounts"] }],
            },
            { "level": "None", "users": [crate::control_plane::ADMIN] },
            { "level": "Metadata" },
        ],
    })
}

#[derive(Clone)]
pub struct Entry(pub Value);

impl Entry {
    /// Such as `update secrets` or `create serviceaccounts/token`.
    pub fn action(&self) -> String {
        let action = format!(
            "{} {}/{}",
            text(&self.0["verb"]),
            self.resource(),
            text(&self.0["objectRef"]["subresource"])
        );
        action.trim_end_matches('/').into()
    }

    pub fn resource(&self) -> &str {
        text(&self.0["objectRef"]["resource"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.0["objectRef"]["namespace"])
    }

    pub fn name(&self) -> &str {
        text(&self.0["objectRef"]["name"])
    }

    pub fn code(&self) -> u64 {
        self.0["responseStatus"]["code"].as_u64().unwrap_or_default()
    }

    pub fn is_write(&self) -> bool {
        !matches!(text(&self.0["verb"]), "get" | "list" | "watch")
    }

    pub fn is_ours(&self) -> bool {
        text(&self.0["userAgent"]).starts_with("sa-controller-manager/")
    }

    pub fn is_stock(&self) -> bool {
        text(&self.0["userAgent"]).starts_with("kube-controller-manager/")
    }
}

/// The log from a point in time onwards.
pub struct AuditLog(Vec<(PathBuf, u64)>);

impl AuditLog {
    pub(crate) fn from_now(folder: &Path) -> Self {
        let paths = FILES.into_iter().map(|file| folder.join(file));
        let ends = Vec::from_iter(
            paths.filter_map(|path| Some((path.clone(), path.metadata().ok()?.len()))),
        );
        assert!(!ends.is_empty(), "auditing is off");
        Self(ends)
    }

    pub fn entries(&self) -> Vec<Entry> {
        let mut bytes = Vec::new();
        for (path, start) in &self.0 {
            let mut file = File::open(path).expect("the audit log");
            file.seek(SeekFrom::Start(*start))
                .and_then(|_| file.read_to_end(&mut bytes))
                .expect("the audit log");
            bytes.push(b'\n');
        }
        // The first and last lines may be partial.
        bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).map(Entry).collect()
    }

    pub fn ours(&self) -> Vec<Entry> {
        self.entries().into_iter().filter(Entry::is_ours).collect()
    }

    /// What sa-controller-manager tried to change in a namespace, as `verb resource`.
    pub fn our_writes(&self, namespace: &str) -> Vec<String> {
        let entries = self
            .ours()
            .into_iter()
            .filter(|entry| entry.is_write() && entry.namespace() == namespace);
        entries.map(|entry| entry.action()).collect()
    }
}
