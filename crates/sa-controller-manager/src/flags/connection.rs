use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use sa_audit::scan::Scope;
use sa_runtime::{Client, ClientOptions, Connection, Source};

use super::{go, object_name};
use crate::logging::LogFlags;

#[derive(Args)]
#[command(next_help_heading = "API server")]
pub struct ConnectionFlags {
    /// The kubeconfig to use. [default: $KUBECONFIG, else ~/.kube/config, else the Pod's credentials,
    /// which the controllers and `check` take before ~/.kube/config]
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

    /// Replaces the cluster's address.
    #[arg(short, long, value_name = "URL")]
    server: Option<String>,

    /// Replaces the cluster's CA.
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,

    /// Replaces the user's bearer token. Other users of this machine can see it.
    #[arg(long, value_name = "TOKEN", value_parser = NonEmptyStringValueParser::new())]
    token: Option<String>,

    /// A user to impersonate.
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,

    /// A group to impersonate. May be repeated.
    #[arg(long = "as-group", value_name = "GROUP", requires = "impersonate")]
    impersonate_groups: Vec<String>,

    /// How long the API server may take to answer. A bare number is seconds. [default: 35s, and 65s for a list]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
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
            server: self.server.clone(),
            token: self.token.clone(),
            certificate_authority: self.certificate_authority.clone(),
            ..Source::default()
        }
    }

    pub fn client(&self, connection: &Connection, options: ClientOptions) -> Result<Client> {
        let timeout = self.request_timeout.filter(|timeout| !timeout.is_zero());
        Ok(Client::new(connection, ClientOptions { timeout, ..options })?)
    }
}

/// For a command that is run by hand.
#[derive(Args)]
pub struct CommandFlags {
    #[command(flatten)]
    connection: ConnectionFlags,

    #[command(flatten)]
    logging: LogFlags,
}

impl CommandFlags {
    pub fn names_a_cluster(&self) -> bool {
        let ConnectionFlags { kubeconfig, context, cluster, server, .. } = &self.connection;
        kubeconfig.is_some() || [context, cluster, server].iter().any(|flag| flag.is_some())
    }

    pub fn connect(&self) -> Result<(Connection, Client)> {
        self.logging.install_if_verbose();
        let connection = self.connection.source().load()?;
        let client = self
            .connection
            .client(&connection, ClientOptions { patient: true, ..ClientOptions::default() })?;
        Ok((connection, client))
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    text.parse()
        .map(|seconds: u32| Duration::from_secs(seconds.into()))
        .or_else(|_| go::duration(text))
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
    /// False if only the kubeconfig's context says what is covered.
    pub fn is_explicit(&self) -> bool {
        self.all_namespaces
            || self.namespace.is_some()
            || self.selector.is_some()
            || !self.names.is_empty()
    }

    /// The scope, and a phrase that states it.
    pub fn resolve(&self, connection: &Connection) -> (Scope, String) {
        let namespace = if self.all_namespaces {
            ""
        } else {
            connection.namespace_or(self.namespace.as_deref())
        };
        let place = match namespace {
            "" => "all namespaces".into(),
            named => format!("namespace {named}"),
        };
        let (selector, names) = (self.selector.clone(), self.names.clone());
        let labels = selector.as_ref().map_or_default(|it| format!(" matching {it:?}"));
        let scope = Scope { namespace: namespace.into(), selector, names };
        (scope, format!("token Secrets{labels} in {place} on {}", connection.host()))
    }
}

/// Takes what `-o name` prints, too.
pub fn secret_name(text: &str) -> Result<String, String> {
    object_name(text.strip_prefix("secret/").unwrap_or(text))
}
