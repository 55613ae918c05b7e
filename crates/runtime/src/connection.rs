//! Where the API server is and how to log in.
//!
//! Exactly one source is chosen, and a fault in it is an error: falling back to the next one could
//! point a program that deletes credentials at the wrong cluster.

mod credentials;
mod kubeconfig;

use std::{path::PathBuf, sync::Arc};

pub(crate) use credentials::Credentials;
use credentials::Login;
use kubeconfig::{Chosen, Origin};
use serde_json::json;

use crate::{Client, ClientOptions, Error};

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ConnectionError {
    origin: String,
    problem: String,
}

/// The fields are kubectl's flags of those names.
#[derive(Clone, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub token: Option<String>,
    pub certificate_authority: Option<PathBuf>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    /// Takes a Pod's credentials before `~/.kube/config`, as a controller does. kubectl does not.
    pub prefers_pod: bool,
    /// Verifies the server for a Pod that was given a token but no `ca.crt`.
    pub pod_ca_file: Option<PathBuf>,
}

/// A source with every file that it names read in.
#[derive(Clone)]
pub struct Connection {
    /// Without the credentials, which are in `login`.
    pub(crate) config: kube::Config,
    pub(crate) proxy_url: Option<String>,
    login: Arc<Login>,
    origin: Origin,
    /// With the context that it led to.
    source: Source,
    /// The CA that verifies the server, as its file has it.
    pub ca: Option<Vec<u8>>,
    /// Changes when the address or a credential does.
    pub fingerprint: u64,
}

impl Source {
    pub fn load(&self) -> Result<Connection, ConnectionError> {
        let origin = Origin::of(self);
        self.connect(&origin)
            .map_err(|problem| ConnectionError { origin: origin.to_string(), problem })
    }

    fn connect(&self, origin: &Origin) -> Result<Connection, String> {
        let Chosen { context, namespace, mut cluster, mut user } = origin.choose(self)?;
        let url = cluster.text("server").and_then(|url| url.parse::<http::Uri>().ok());
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or("the cluster's server is no URL; write it as https://HOST:PORT")?;
        // Like kubectl, this sends no credential in the clear.
        if !has_tls(&url) {
            user.fields = json!({});
        }
        let ca = cluster.take_file("certificate-authority")?;
        let login = Login::take_from(&mut user, &cluster, ca.as_deref())?;
        let fingerprint = crate::hash(&(&cluster.fields, &user.fields, &ca, &login.files));
        let mut config = kube::Config::new(url);
        config.default_namespace = namespace;
        config.root_cert = ca.as_deref().map(kubeconfig::certificates).transpose()?;
        config.accept_invalid_certs =
            cluster.fields["insecure-skip-tls-verify"] == true && ca.is_none();
        config.tls_server_name = cluster.text("tls-server-name").map(Into::into);
        (user.fields["exec"], user.fields["auth-provider"]) = Default::default();
        let auth = &mut config.auth_info;
        *auth = serde_json::from_value(user.fields).map_err(|_| kubeconfig::invalid(""))?;
        auth.impersonate = self.impersonate.clone().or(auth.impersonate.take());
        if !self.impersonate_groups.is_empty() {
            auth.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        Ok(Connection {
            config,
            proxy_url: cluster.text("proxy-url").map(Into::into),
            login: login.into(),
            origin: origin.clone(),
            source: Self { context, ..self.clone() },
            ca,
            fingerprint,
        })
    }
}

fn has_tls(url: &http::Uri) -> bool {
    url.scheme_str() == Some("https")
}

impl Connection {
    /// The server's `host:port`.
    pub fn host(&self) -> String {
        let url = &self.config.cluster_url;
        let host = url.host().unwrap_or_default();
        url.port().map_or(host.to_owned(), |port| format!("{host}:{port}"))
    }

    pub fn has_tls(&self) -> bool {
        has_tls(&self.config.cluster_url)
    }

    /// The one given by a flag, else the context's, else `default`.
    pub fn namespace_or<'a>(&'a self, given: Option<&'a str>) -> &'a str {
        let namespace = given.unwrap_or(&self.config.default_namespace);
        if namespace.is_empty() { "default" } else { namespace }
    }

    pub fn origin(&self) -> String {
        self.origin.to_string()
    }

    /// False for a kubeconfig that came through a pipe.
    pub fn is_rereadable(&self) -> bool {
        !matches!(&self.origin, Origin::Files(_, paths) if !paths.iter().all(|path| path.is_file()))
    }

    /// Reads the credentials and the CA again. The context and the server stay those of the start,
    /// so that `kubectl config use-context` cannot move a running process to another cluster.
    pub fn reload(&self) -> Result<Self, ConnectionError> {
        let new = self.source.load()?;
        let route = |Self { config, proxy_url, .. }: &Self| {
            (config.cluster_url.clone(), config.tls_server_name.clone(), proxy_url.clone())
        };
        if route(&new) == route(self) {
            return Ok(new);
        }
        let host = self.host();
        Err(self.error(format!(
            "it no longer leads to {host} as it did at the start; undo that, or restart to use it"
        )))
    }

    /// A client for a question or two, on a connection of its own.
    pub fn trial_client(&self) -> Result<Client, Error> {
        let options = ClientOptions {
            timeout: Some(std::time::Duration::from_secs(10)),
            ..ClientOptions::default()
        };
        Client::new(self, options).map_err(|error| Error::Other(error.to_string()))
    }

    /// Whether these DER certificates verify the server. An error means that it could not be asked.
    pub async fn is_verified_by(&self, certificates: Vec<Vec<u8>>) -> Result<bool, Error> {
        let mut roots = rustls::RootCertStore::empty();
        let is_usable = |der: &Vec<u8>| roots.add(der.as_slice().into()).is_ok();
        let (mut trial, certificates) =
            (self.clone(), Vec::from_iter(certificates.into_iter().filter(is_usable)));
        (trial.config.root_cert, trial.config.accept_invalid_certs) = (Some(certificates), false);
        match trial.trial_client()?.get_text("/version").await {
            Err(Error::BadCertificate { .. }) => Ok(false),
            Err(error) if error.code().is_none() => Err(error),
            _ => Ok(true),
        }
    }

    pub(crate) fn credentials(&self) -> Result<Arc<Credentials>, ConnectionError> {
        self.login.credentials().map_err(|problem| self.error(problem))
    }

    pub(crate) fn error(&self, problem: String) -> ConnectionError {
        ConnectionError { origin: self.origin(), problem }
    }
}
