//! Where the API server is and how to log in.
//!
//! Exactly one source is chosen, and a fault in it is an error: falling back to the next one could
//! point a program that deletes credentials at the wrong cluster.

use std::{
    env, fmt,
    hash::{DefaultHasher, Hash, Hasher},
    net::Ipv6Addr,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use serde_json::json;

use crate::{
    Error,
    client::{Client, Request},
    file,
};

const POD_CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ConnectionError {
    pub(crate) origin: String,
    pub(crate) problem: String,
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    /// Verifies the server for a Pod that was given a token but no `ca.crt`.
    pub pod_ca_file: Option<PathBuf>,
}

/// A source with every file that it names read in.
#[derive(Clone)]
pub struct Connection {
    pub(crate) config: kube::Config,
    pub(crate) origin: String,
    /// The CA that verifies the server, as its file has it.
    pub ca: Option<Vec<u8>>,
    /// Changes when the address or a credential does.
    pub fingerprint: u64,
    /// The source, with the context that it led to.
    source: Source,
    rereadable: bool,
}

enum Origin {
    Files(&'static str, Vec<PathBuf>),
    Pod { host: String, port: String },
}

impl Source {
    pub fn load(&self) -> Result<Connection, ConnectionError> {
        let origin = self.origin();
        self.connect(&origin)
            .map_err(|problem| ConnectionError { origin: origin.to_string(), problem })
    }

    fn origin(&self) -> Origin {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(path) = &self.kubeconfig {
            Origin::Files("--kubeconfig", vec![path.clone()])
        } else if let Some(list) = variable("KUBECONFIG") {
            // As for kubectl, a list may name files that do not exist.
            let (found, missing): (Vec<_>, _) =
                env::split_paths(&list).partition(|path| path.exists());
            Origin::Files("KUBECONFIG", if found.is_empty() { missing } else { found })
        } else if let Some((host, port)) =
            variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT"))
        {
            Origin::Pod { host, port }
        } else {
            Origin::Files(
                "kubeconfig",
                vec![env::home_dir().unwrap_or_default().join(".kube/config")],
            )
        }
    }

    fn connect(&self, origin: &Origin) -> Result<Connection, String> {
        let mut kubeconfig = match origin {
            Origin::Files(_, paths) => paths
                .iter()
                .try_fold(Kubeconfig::default(), |all, path| {
                    all.merge(Kubeconfig::read_from(path)?)
                })
                .map_err(explain)?,
            Origin::Pod { host, port } => self.pod_kubeconfig(host, port)?,
        };
        kubeconfig.current_context = self.context.clone().or(kubeconfig.current_context);
        for context in kubeconfig.contexts.iter_mut().flat_map(|named| &mut named.context) {
            context.cluster = self.cluster.clone().unwrap_or(std::mem::take(&mut context.cluster));
            context.user = self.user.clone().or(context.user.take());
        }
        let source = Self { context: kubeconfig.current_context.clone(), ..self.clone() };
        let (cluster, mut user) = chosen(&mut kubeconfig)?;
        let ca = inline_ca(cluster)?;
        user.as_deref_mut().map(inline_credentials).transpose()?;
        let proxy_chosen = cluster.proxy_url.is_some();

        let mut hasher = DefaultHasher::new();
        json!([cluster, user]).to_string().hash(&mut hasher);
        let mut config = kube::Config::try_from(kubeconfig).map_err(explain)?;
        if self.impersonate.is_some() {
            config.auth_info.impersonate = self.impersonate.clone();
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        let url = &config.cluster_url;
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return Err("the cluster's server is no URL; write it as https://HOST:PORT".into());
        }
        // Like Go's, a proxy from the environment does not apply to this machine.
        if !proxy_chosen && matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            config.proxy_url = None;
        }
        let rereadable =
            !matches!(origin, Origin::Files(_, paths) if !paths.iter().all(|path| path.is_file()));
        Ok(Connection {
            config,
            origin: origin.to_string(),
            ca,
            fingerprint: hasher.finish(),
            source,
            rereadable,
        })
    }

    fn pod_kubeconfig(&self, host: &str, port: &str) -> Result<Kubeconfig, String> {
        let host = host.parse::<Ipv6Addr>().map_or(host.to_owned(), |ip| format!("[{ip}]"));
        let mounted_ca = Path::new(POD_CREDENTIALS).join("ca.crt");
        let ca = self.pod_ca_file.as_ref().filter(|_| !mounted_ca.exists()).unwrap_or(&mounted_ca);
        let cluster = json!({
            "server": format!("https://{host}:{port}"),
            "certificate-authority": ca.to_string_lossy(),
        });
        let mounted = || std::fs::read_to_string(Path::new(POD_CREDENTIALS).join("namespace"));
        let namespace = env::var("POD_NAMESPACE").or_else(|_| mounted()).unwrap_or_default();
        let context = json!({ "cluster": "pod", "user": "pod", "namespace": namespace.trim() });
        serde_json::from_value(json!({
            "current-context": "pod",
            "contexts": [{ "name": "pod", "context": context }],
            "clusters": [{ "name": "pod", "cluster": cluster }],
            "users": [{ "name": "pod", "user": { "tokenFile": format!("{POD_CREDENTIALS}/token") } }],
        }))
        .map_err(|error| error.to_string())
    }
}

impl Connection {
    /// The server's `host:port`.
    pub fn host(&self) -> String {
        let url = &self.config.cluster_url;
        let host = url.host().unwrap_or_default();
        url.port().map_or(host.to_owned(), |port| format!("{host}:{port}"))
    }

    /// Reads the credentials and the CA again. The context and the server stay those of the start,
    /// so that `kubectl config use-context` cannot move a running process to another cluster.
    pub fn reload(&self) -> Result<Self, ConnectionError> {
        let new = self.source.load()?;
        let route = |Self { config, .. }: &Self| {
            (config.cluster_url.clone(), config.proxy_url.clone(), config.tls_server_name.clone())
        };
        if route(&new) == route(self) {
            return Ok(new);
        }
        let problem = format!(
            "it no longer leads to {} as it did at the start; undo that, or restart to use it",
            self.host()
        );
        Err(ConnectionError { origin: new.origin, problem })
    }

    /// False for a kubeconfig that came through a pipe.
    pub fn is_rereadable(&self) -> bool {
        self.rereadable
    }

    /// The context's namespace.
    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// Whether these DER certificates verify the server. An error means that it could not be asked.
    pub async fn is_verified_by(&self, certificates: Vec<Vec<u8>>) -> Result<bool, Error> {
        let mut connection = self.clone();
        let config = &mut connection.config;
        (config.root_cert, config.accept_invalid_certs) = (Some(certificates), false);
        config.auth_info.exec = None;
        let Ok(client) = Client::new(&connection, "sa-controller-manager/ca-check", None) else {
            return Ok(false);
        };
        match client.call(Request::get_json("/version")).await {
            Err(error) if error.is_bad_certificate() => Ok(false),
            Err(error) if error.code().is_none() => Err(error),
            _ => Ok(true),
        }
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(source, paths) => {
                f.write_str(source)?;
                paths.iter().try_for_each(|path| write!(f, " {path:?}"))
            }
            Self::Pod { .. } => f.write_str("in-cluster credentials"),
        }
    }
}

/// The current context's cluster and user. The library would take an unknown user for anonymous.
fn chosen(kubeconfig: &mut Kubeconfig) -> Result<(&mut Cluster, Option<&mut AuthInfo>), String> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name = current_context.as_ref().filter(|name| !name.is_empty()).ok_or(
        "it has no current-context; choose one with `kubectl config use-context` or --context",
    )?;
    let undefined =
        |kind, name: &str| format!("it defines no {kind} {name:?}; correct the name or add it");
    let context = contexts.iter().find(|named| named.name == *name);
    let context =
        context.and_then(|named| named.context.as_ref()).ok_or(undefined("context", name))?;
    let cluster = clusters.iter_mut().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_mut());
    let user = match context.user.as_deref() {
        None | Some("") => None,
        Some(user) => {
            let named = auth_infos.iter_mut().find(|named| named.name == user);
            named.ok_or(undefined("user", user))?.auth_info.as_mut()
        }
    };
    Ok((cluster.ok_or(undefined("cluster", &context.cluster))?, user))
}

fn inline_ca(cluster: &mut Cluster) -> Result<Option<Vec<u8>>, String> {
    let data = &mut cluster.certificate_authority_data;
    let ca = match data.as_deref().filter(|data| !data.is_empty()) {
        Some(data) => Some(BASE64.decode(String::from_iter(data.split_whitespace())).map_err(
            |_| "its certificate-authority-data is not base64; encode the CA file again",
        )?),
        None => read_named("certificate-authority", cluster.certificate_authority.take())?,
    };
    *data = ca.as_ref().map(|ca| BASE64.encode(ca));
    Ok(ca)
}

/// Reading the files here, not in the library, is what lets a rotation be noticed.
fn inline_credentials(user: &mut AuthInfo) -> Result<(), String> {
    let encoded = |field, path: &mut Option<String>| {
        read_named(field, path.take()).map(|bytes| bytes.map(|bytes| BASE64.encode(bytes)))
    };
    if user.client_certificate_data.is_none() {
        user.client_certificate_data = encoded("client-certificate", &mut user.client_certificate)?;
    }
    if user.client_key_data.is_none() {
        user.client_key_data = encoded("client-key", &mut user.client_key)?.map(Into::into);
    }
    if let Some(token) = read_named("tokenFile", user.token_file.take())? {
        user.token = Some(String::from_utf8_lossy(token.trim_ascii()).as_ref().into());
    }
    // The library panics on a token that is no valid header value.
    match json!(user)["token"].as_str().map(str::trim) {
        Some("") => user.token = None,
        Some(token) if token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            user.token = Some(token.into())
        }
        Some(_) => {
            return Err("its token has spaces or non-ASCII text; give the token alone".into());
        }
        None => {}
    }
    Ok(())
}

fn read_named(field: &str, path: Option<String>) -> Result<Option<Vec<u8>>, String> {
    let Some(path) = path.filter(|path| !path.is_empty()) else { return Ok(None) };
    let bytes = file::read(path.as_ref()).map_err(|error| {
        format!("cannot read its {field} {path:?}: {error}; check the path and its permissions")
    })?;
    Ok(Some(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec()))
}

/// The library's own messages can quote the file, credentials included.
fn explain(error: KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(error, _) => {
            format!("cannot read it: {error}; give a readable kubeconfig with --kubeconfig")
        }
        KubeconfigError::Parse(error) => {
            let line =
                error.location().map(|at| format!(" (line {})", at.line())).unwrap_or_default();
            format!("it is not a valid kubeconfig{line}; check it with `kubectl config view`")
        }
        KubeconfigError::ParseCertificates(_) => {
            "its certificate authority is not valid PEM; restore it".into()
        }
        other => format!("{other}; check it with `kubectl config view`"),
    }
}
