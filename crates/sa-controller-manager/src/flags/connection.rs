use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use sa_controllers::survey::Scope;
use sa_runtime::{
    client::Client,
    connection::{Connection, Source},
    throttle::Throttle,
};

use super::{go, object_name};

pub const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

#[derive(Args)]
#[command(next_help_heading = "API server")]
pub struct ConnectionFlags {
    /// The kubeconfig to use. [default: $KUBECONFIG, else the Pod's credentials, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use. [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Replaces the context's cluster.
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,

    /// Replaces the context's user.
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// A user to impersonate.
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,

    /// A group to impersonate. May be repeated.
    #[arg(long = "as-group", value_name = "GROUP", requires = "impersonate")]
    impersonate_groups: Vec<String>,

    /// How long the API server may take to answer. [default: 35s, and 65s for a list]
    #[arg(long, value_name = "DURATION", value_parser = go::duration)]
    request_timeout: Option<Duration>,
}

impl ConnectionFlags {
    pub fn source(&self) -> Source {
        Source {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
            impersonate: self.impersonate.clone(),
            impersonate_groups: self.impersonate_groups.clone(),
            pod_ca_file: None,
        }
    }

    pub fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.cluster.is_some()
    }

    pub fn client(&self, connection: &Connection, throttle: Option<Throttle>) -> Result<Client> {
        let timeout = self.request_timeout.filter(|timeout| !timeout.is_zero());
        Ok(Client::new(connection, USER_AGENT, throttle)?.with_timeout(timeout))
    }
}

/// Which token Secrets a command covers, with kubectl's meanings.
#[derive(Args)]
pub struct ScopeFlags {
    /// The namespace to cover. [default: the context's]
    #[arg(short, long, value_name = "NAMESPACE", value_parser = object_name)]
    namespace: Option<String>,

    /// Cover every namespace.
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Cover only Secrets with these labels, such as team=shop.
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Cover only these Secrets.
    #[arg(value_name = "NAME", value_parser = secret_name, conflicts_with_all = ["all_namespaces", "selector"])]
    pub names: Vec<String>,
}

impl ScopeFlags {
    /// The scope, and a phrase that states it.
    pub fn resolve(&self, connection: &Connection) -> (Scope, String) {
        let namespace = self.namespace.as_deref().unwrap_or(connection.namespace());
        let namespace = match namespace {
            _ if self.all_namespaces => "",
            "" => "default",
            named => named,
        };
        let place = if namespace.is_empty() {
            "all namespaces".into()
        } else {
            format!("namespace {namespace}")
        };
        let labels = self
            .selector
            .as_ref()
            .map(|selector| format!(" matching {selector:?}"))
            .unwrap_or_default();
        let scope = Scope {
            namespace: namespace.into(),
            selector: self.selector.clone(),
            names: self.names.clone(),
        };
        (scope, format!("token Secrets{labels} in {place} on {}", connection.host()))
    }
}

/// Takes what `-o name` prints, too.
fn secret_name(text: &str) -> Result<String, String> {
    object_name(text.strip_prefix("secret/").unwrap_or(text))
}
