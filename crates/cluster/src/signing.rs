//! Where signatures come from: a key file, or an external signer.

use std::{future::pending, sync::Arc};

use sa_external_signer::SignerClient;
use sa_jwt::{KeyId, LegacyClaims, SigningKey, Token};
use sa_policy::health::Signature;
use sa_runtime::{Client, Error};
use tokio::sync::watch;

use crate::verifier;

#[derive(Clone)]
pub enum KeySource {
    File(watch::Receiver<Arc<SigningKey>>),
    External(Arc<SignerClient>),
}

/// One key of a source.
#[derive(Clone)]
pub enum KeyHandle {
    File(Arc<SigningKey>),
    External(Arc<SignerClient>, KeyId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Trusted,
    Untrusted,
    /// We have no permission to ask.
    Unknown,
}

impl KeySource {
    /// A signer does not say which key it uses, other than by signing.
    pub async fn current(&mut self) -> Result<KeyHandle, Error> {
        match self {
            Self::File(loaded) => Ok(KeyHandle::File(loaded.borrow_and_update().clone())),
            Self::External(signer) => {
                signer.fetch_keys().await.map_err(other)?;
                let (_, key_id) = signer.issue(&nobody()).await.map_err(other)?;
                Ok(KeyHandle::External(signer.clone(), key_id))
            }
        }
    }

    pub async fn changed(&mut self) {
        if let Self::File(loaded) = self
            && loaded.changed().await.is_ok()
        {
            return;
        }
        pending().await
    }
}

impl KeyHandle {
    pub fn id(&self) -> &str {
        match self {
            Self::File(key) => key.id(),
            Self::External(_, id) => id,
        }
    }

    pub async fn issue(&self, payload: String) -> Result<Token, Error> {
        match self.clone() {
            Self::File(key) => {
                sa_runtime::compute(key.is_slow(), move || key.issue(&payload)).await.map_err(other)
            }
            Self::External(signer, expected) => {
                match signer.issue(&payload).await.map_err(other)? {
                    (token, key_id) if key_id == expected => Ok(token),
                    _ => Err(other(
                        "the signer has changed its key; checking that the new one is trusted",
                    )),
                }
            }
        }
    }

    /// `None` if we may not read the JWKS.
    pub async fn is_published(&self, client: &Client) -> Result<Option<bool>, Error> {
        Ok(verifier::published_keys(client).await?.map(|keys| keys.get(self.id()).is_some()))
    }

    /// Shows the API server a token signed with this key.
    pub async fn probe(&self, client: &Client) -> Result<Trust, Error> {
        Ok(match verifier::probe(client, self.issue(nobody()).await?.expose()).await? {
            Some(Signature::Valid) => Trust::Trusted,
            Some(Signature::KeyUntrusted | Signature::Invalid) => Trust::Untrusted,
            Some(_) => return Err(other("the TokenReview did not say whether the key is trusted")),
            None => Trust::Unknown,
        })
    }
}

/// No namespace can have this name, so a token for it stands for nobody wherever it ends up.
fn nobody() -> String {
    let name = "_probe";
    LegacyClaims {
        namespace: name,
        secret: name,
        secret_uid: name,
        account: name,
        account_uid: name,
    }
    .payload()
}

fn other(error: impl ToString) -> Error {
    Error::Other(error.to_string())
}
