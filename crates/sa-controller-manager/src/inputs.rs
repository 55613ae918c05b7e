//! The key, the CA and the connection: read and checked before anything is written.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use sa_controllers::{Controller, Settings};
use sa_external_signer::SignerClient;
use sa_jwt::{CaBundle, SigningKey};
use sa_runtime::{connection::Connection, file};

use crate::{cli::Usage, flags::RunFlags};

/// A file, and the flag that named it, which every error about it repeats.
#[derive(Clone)]
pub struct FlagFile {
    flag: &'static str,
    pub path: PathBuf,
}

pub enum Signing {
    File(FlagFile, Arc<SigningKey>),
    Endpoint(Arc<SignerClient>),
}

pub struct Inputs {
    /// `None` if the token controller is off, and in a dry run.
    pub signing: Option<Signing>,
    pub ca: Option<Arc<CaBundle>>,
    pub connection: Connection,
}

impl Inputs {
    pub fn load(flags: &RunFlags, settings: &Settings) -> Result<Self> {
        let controllers = &settings.controllers;
        let signing = match (flags.key_file(), &flags.service_account_signing_endpoint) {
            _ if !controllers.has(Controller::Tokens) || settings.dry_run => None,
            (Some(file), _) => {
                Some(Signing::File(file.clone(), Arc::new(file.load(SigningKey::parse)?)))
            }
            (None, Some(endpoint)) => {
                Some(Signing::Endpoint(Arc::new(SignerClient::new(endpoint.clone()))))
            }
            (None, None) => bail!(Usage(format!(
                "the token controller needs --service-account-private-key-file; give it the key that \
                 kube-controller-manager has, or --service-account-signing-endpoint, or --controllers='*,-{}'",
                Controller::Tokens.name()
            ))),
        };
        let ca_file = flags.ca_file().map(|file| file.load(CaBundle::parse)).transpose()?;
        let connection = flags.source().load()?;
        let ca = match ca_file {
            None if controllers.has_any(&[Controller::Tokens, Controller::RootCa]) => {
                client_ca(&connection)?
            }
            ca => ca,
        };
        if ca.is_none() && controllers.has(Controller::RootCa) {
            bail!(
                "there is no CA to publish, since {} names none; give --root-ca-file, or add --controllers='*,-{}'",
                connection.origin(),
                Controller::RootCa.name()
            );
        }
        Ok(Self { signing, ca: ca.map(Arc::new), connection })
    }
}

pub fn client_ca(connection: &Connection) -> Result<Option<CaBundle>> {
    connection
        .ca
        .as_deref()
        .map(CaBundle::parse)
        .transpose()
        .with_context(|| format!("the CA of {}", connection.origin()))
}

impl FlagFile {
    pub fn new(flag: &'static str, path: &Path) -> Self {
        Self { flag, path: path.into() }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let Self { flag, path } = self;
        file::read(path).map_err(|error| {
            anyhow!("{flag} {path:?}: cannot read it: {error}; check the path and its permissions")
        })
    }

    pub fn parse<T, E: std::fmt::Display>(
        &self,
        bytes: &[u8],
        parse: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        parse(bytes).map_err(|error| anyhow!("{} {:?}: {error}", self.flag, self.path))
    }

    pub fn load<T, E: std::fmt::Display>(
        &self,
        parse: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        self.parse(&self.read()?, parse)
    }
}
