//! Finding the context, cluster and user that kubectl would use.
//!
//! kube's loader refuses a file for an oddity in an entry that is not in use, stops at an empty
//! `current-context`, and takes an unknown user for anonymous. Here only the chosen entries are read.

use std::{
    env, fmt,
    net::Ipv6Addr,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::Source;
use crate::file;

const POD_CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone)]
pub(super) enum Origin {
    Files(&'static str, Vec<PathBuf>),
    Pod { host: String, port: String },
}

pub(super) struct Chosen {
    pub context: Option<String>,
    pub namespace: String,
    pub cluster: Entry,
    pub user: Entry,
}

/// A mapping in a kubeconfig, and the folder that its relative paths start from.
pub(super) struct Entry {
    pub fields: Value,
    pub folder: PathBuf,
}

impl Origin {
    pub fn of(source: &Source) -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let home = env::home_dir().unwrap_or_default().join(".kube/config");
        let pod = variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT"));
        if let Some(path) = &source.kubeconfig {
            Self::Files("--kubeconfig", vec![path.clone()])
        } else if let Some(list) = variable("KUBECONFIG") {
            // A list may name files that do not exist.
            let (found, missing): (Vec<_>, _) =
                env::split_paths(&list).partition(|path| path.exists());
            let is_needed = found.is_empty() && source.server.is_none();
            Self::Files("KUBECONFIG", if is_needed { missing } else { found })
        } else if source.server.is_some() && !home.exists() {
            Self::Files("--server", Vec::new())
        } else if let Some((host, port)) = pod.filter(|_| source.prefers_pod || !home.exists()) {
            Self::Pod { host, port }
        } else {
            Self::Files("kubeconfig", vec![home])
        }
    }

    pub fn choose(&self, source: &Source) -> Result<Chosen, String> {
        let files = match self {
            Self::Files(_, paths) => {
                paths.iter().map(|path| read(path)).collect::<Result<_, _>>()?
            }
            Self::Pod { host, port } => vec![of_pod(host, port, source)],
        };
        // Of several files, the first that has something decides it.
        let find = |kind: &str, name: Option<&str>| {
            let Some(name) = name else {
                return Ok(Entry { fields: json!({}), folder: PathBuf::new() });
            };
            let in_file = |file: &Entry| {
                let entries = file.fields[format!("{kind}s")].as_array()?;
                let entry = entries.iter().find(|entry| entry["name"] == name)?;
                Some(Entry { fields: without_blanks(&entry[kind]), folder: file.folder.clone() })
            };
            let found = files.iter().find_map(in_file);
            found.ok_or(format!("it defines no {kind} {name:?}; correct the name or add it"))
        };
        let in_files = files.iter().find_map(|file| file.text("current-context"));
        let current = source.context.as_deref().or(in_files);
        if current.is_none() && source.server.is_none() && source.cluster.is_none() {
            return Err("it has no current-context; choose one with `kubectl config use-context` \
                        or --context"
                .into());
        }
        let context = find("context", current)?;
        let mut cluster = find("cluster", source.cluster.as_deref().or(context.text("cluster")))?;
        let user = find("user", source.user.as_deref().or(context.text("user")));
        let mut user = if source.token.is_some() { user.or(find("user", None)) } else { user }?;
        if let Some(server) = &source.server {
            cluster.fields["server"] = json!(server);
        }
        if let Some(path) = &source.certificate_authority {
            cluster.fields["certificate-authority"] = json!(path.to_string_lossy());
            (cluster.fields["certificate-authority-data"], cluster.folder) = Default::default();
        }
        if let Some(token) = &source.token {
            (user.fields["token"], user.fields["tokenFile"]) = (json!(token), Value::Null);
        }
        let namespace = context.text("namespace").unwrap_or_default().into();
        Ok(Chosen { context: current.map(Into::into), namespace, cluster, user })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Files(source, paths) = self else { return f.write_str("in-cluster credentials") };
        f.write_str(source)?;
        paths.iter().try_for_each(|path| write!(f, " {path:?}"))
    }
}

impl Entry {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields[field].as_str().filter(|text| !text.is_empty())
    }

    /// Removes `field`, a path, and `field-data`, which overrides it, and gives their content.
    /// Reading the files here, not in the library, is what lets a rotation be noticed.
    pub fn take_file(&mut self, field: &str) -> Result<Option<Vec<u8>>, String> {
        let inline = format!("{field}-data");
        let bytes = match (self.text(&inline), self.text(field)) {
            (Some(data), _) => BASE64
                .decode(String::from_iter(data.split_whitespace()))
                .map_err(|_| format!("its {inline} is not base64; encode the file again"))?,
            (None, Some(path)) => file::read(&self.folder.join(path)).map_err(|error| {
                // A token or a key is easily put where its path belongs.
                let is_path = path.len() < 200 && (path.contains('/') || field != "tokenFile");
                let path = if is_path { path } else { "[redacted]" };
                format!("cannot read its {field} {path:?}: {error}; give a readable file's path")
            })?,
            (None, None) => return Ok(None),
        };
        (self.fields[field], self.fields[inline]) = Default::default();
        Ok(Some(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec()))
    }
}

fn read(path: &Path) -> Result<Entry, String> {
    let bytes = std::fs::read(path).map_err(|error| {
        format!("cannot read it: {error}; give a readable kubeconfig with --kubeconfig")
    })?;
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
    };
    let first = serde_saphyr::read_with_options(&mut &*bytes, options).next();
    // The parser's own message quotes the file, credentials included.
    let line =
        |error: serde_saphyr::Error| error.location().map(|at| format!(" (line {})", at.line()));
    let first = first.transpose().map_err(|error| invalid(&line(error).unwrap_or_default()))?;
    let fields: Value = first.unwrap_or_default();
    let folder = path.parent().unwrap_or(path).into();
    (fields.is_object() || fields.is_null()).then_some(Entry { fields, folder }).ok_or(invalid(""))
}

/// To kubectl, an empty string is no value.
pub(super) fn without_blanks(mapping: &Value) -> Value {
    let fields = mapping.as_object().cloned().into_iter().flatten();
    Value::Object(fields.filter(|(_, value)| value != "").collect())
}

fn of_pod(host: &str, port: &str, source: &Source) -> Entry {
    let host = host.parse::<Ipv6Addr>().map_or(host.to_owned(), |ip| format!("[{ip}]"));
    let [token, namespace, ca] =
        ["token", "namespace", "ca.crt"].map(|file| Path::new(POD_CREDENTIALS).join(file));
    let ca = source.pod_ca_file.as_ref().filter(|_| !ca.exists()).unwrap_or(&ca).to_string_lossy();
    let namespace = env::var("POD_NAMESPACE")
        .or_else(|_| std::fs::read_to_string(namespace))
        .unwrap_or_default();
    let fields = json!({
        "current-context": "pod",
        "contexts": [{ "name": "pod", "context": { "cluster": "pod", "user": "pod", "namespace": namespace.trim() } }],
        "clusters": [{ "name": "pod", "cluster": { "server": format!("https://{host}:{port}"), "certificate-authority": ca } }],
        "users": [{ "name": "pod", "user": { "tokenFile": token } }],
    });
    Entry { fields, folder: PathBuf::new() }
}

pub(super) fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
    let all = CertificateDer::pem_slice_iter(pem).map(|der| der.ok().map(|der| der.to_vec()));
    all.collect::<Option<Vec<_>>>()
        .filter(|all| !all.is_empty())
        .ok_or("its certificate authority is not valid PEM; restore it")
}

pub(super) fn invalid(place: &str) -> String {
    format!("it is not a valid kubeconfig{place}; check it with `kubectl config view`")
}
