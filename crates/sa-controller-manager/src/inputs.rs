//! The key, the CA and the connection: read and checked before anything is written.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use sa_controllers::{ROOT_CA, Settings, TOKENS};
use sa_external_signer::SignerClient;
use sa_jwt::{CaBundle, SigningKey};
use sa_runtime::Connection;

use crate::{
    Usage,
    flags::{FlagFile, RunFlags},
};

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
            _ if !controllers.has(&TOKENS) || settings.dry_run => None,
            (Some(file), _) => {
                Some(Signing::File(file.clone(), Arc::new(file.load(SigningKey::parse)?)))
            }
            (None, Some(endpoint)) => {
                Some(Signing::Endpoint(Arc::new(SignerClient::new(endpoint.clone()))))
            }
            (None, None) => bail!(Usage(format!(
                "the token controller needs --service-account-private-key-file; give it the key \
                 that kube-controller-manager has, or --service-account-signing-endpoint, or \
                 --controllers='*,-{}'",
                TOKENS.name
            ))),
        };
        let ca_file = flags.ca_file().map(|file| file.load(CaBundle::parse)).transpose()?;
        let connection = flags.source().load()?;
        let ca = match ca_file {
            None if controllers.has(&TOKENS) || controllers.has(&ROOT_CA) => {
                client_ca(&connection)?
            }
            ca => ca,
        };
        if ca.is_none() && controllers.has(&ROOT_CA) {
            bail!(
                "there is no CA to publish, since {} names none; give --root-ca-file, or add \
                 --controllers='*,-{}'",
                connection.origin(),
                ROOT_CA.name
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
