//! The key, the CA and the connection: read and checked before anything is written.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use sa_controllers::{Controller, Selection};
use sa_jwt::{CaBundle, SigningKey};
use sa_runtime::{connection::Connection, file};

use crate::{cli::Usage, flags::RunFlags};

const KEY_FLAG: &str = "--service-account-private-key-file";
const CA_FLAG: &str = "--root-ca-file";

pub struct Inputs {
    /// Read only if the token controller is on.
    pub key: Option<Arc<SigningKey>>,
    pub ca: Option<Arc<CaBundle>>,
    pub connection: Connection,
}

impl Inputs {
    pub fn load(flags: &RunFlags, controllers: &Selection) -> Result<Self> {
        let key = match &flags.service_account_private_key_file {
            _ if !controllers.has(Controller::Tokens) => None,
            Some(path) => Some(parse_key(path, &read_key(path)?)?),
            None => bail!(Usage(format!(
                "the token controller needs {KEY_FLAG}; give it the key that kube-controller-manager has, \
                 or add --controllers='*,-{}'",
                Controller::Tokens.name()
            ))),
        };
        let ca_file =
            flags.root_ca_file.as_ref().map(|path| parse_ca(path, &read_ca(path)?)).transpose()?;
        let connection = flags.source().load()?;
        let ca = match ca_file {
            None if controllers.has_any(&[Controller::Tokens, Controller::RootCa]) => {
                client_ca(&connection)?
            }
            ca => ca,
        };
        if ca.is_none() && controllers.has(Controller::RootCa) {
            bail!(
                "there is no CA to publish, since {} names none; give {CA_FLAG}, or add --controllers='*,-{}'",
                connection.origin(),
                Controller::RootCa.name()
            );
        }
        Ok(Self { key, ca, connection })
    }
}

pub fn read_key(path: &Path) -> Result<Vec<u8>> {
    read(KEY_FLAG, path)
}

pub fn read_ca(path: &Path) -> Result<Vec<u8>> {
    read(CA_FLAG, path)
}

pub fn parse_key(path: &Path, bytes: &[u8]) -> Result<Arc<SigningKey>> {
    SigningKey::parse(bytes).map(Arc::new).with_context(|| format!("{KEY_FLAG} {path:?}"))
}

pub fn parse_ca(path: &Path, bytes: &[u8]) -> Result<Arc<CaBundle>> {
    CaBundle::parse(bytes).map(Arc::new).with_context(|| format!("{CA_FLAG} {path:?}"))
}

pub fn client_ca(connection: &Connection) -> Result<Option<Arc<CaBundle>>> {
    let ca = connection.ca.as_deref().map(CaBundle::parse).transpose();
    Ok(ca.with_context(|| format!("the CA of {}", connection.origin()))?.map(Arc::new))
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>> {
    file::read(path).map_err(|error| {
        anyhow!("{flag} {path:?}: cannot read it: {error}; check the path and its permissions")
    })
}
