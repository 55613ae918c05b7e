//! What the reconcilers share.

use std::sync::Arc;

use sa_cluster::{Secret, api};
use sa_policy::{CaDigest, Reason};
use sa_runtime::{Authority, Client, Epoch, Error, Key, Object, ReadAhead, RetryBudget};

use crate::{
    Activity, Caches, Settings, TrackedSecret,
    ca_gate::CaGate,
    keyring::Keyring,
    writer::{Subject, Writer},
};

pub(crate) struct Context {
    pub settings: Settings,
    /// For reading. Every change goes through `writer`.
    pub client: Client,
    pub writer: Writer,
    pub authority: Authority,
    pub caches: Caches,
    pub ca: CaGate,
    pub keyring: Keyring,
    pub retries: RetryBudget,
}

impl Context {
    pub fn ca_digest(&self) -> Option<CaDigest> {
        self.ca.in_use().map(|ca| CaDigest(ca.digest()))
    }

    /// Reads a token Secret live, as facts and whole.
    pub async fn read_secret(
        &self,
        key: &Key,
    ) -> Result<Option<(Object<TrackedSecret>, Secret)>, Error> {
        let stored = self.client.get(api::SECRETS, key).await?;
        Ok(stored.map(|stored| (self.caches.secrets.read(&stored), stored)))
    }

    pub fn read_secrets_ahead(&self) -> Arc<ReadAhead<TrackedSecret>> {
        ReadAhead::new(&self.caches.secrets, &self.client)
    }

    /// Tells a token Secret's owner of a surprise.
    pub fn report(&self, on: &Object<TrackedSecret>, during: Activity, why: Reason, note: String) {
        self.writer.report(Subject::new(api::SECRETS, on), during, why, note);
    }

    /// Fails if there has been a break since `epoch`, in which a decision's evidence was gathered.
    pub fn still_in(&self, epoch: Epoch) -> Result<(), Error> {
        (self.client.link().epoch() == epoch).ok_or(Error::Interrupted)
    }
}
