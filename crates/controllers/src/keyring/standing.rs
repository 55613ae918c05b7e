//! What the API server has said of one key, over time.

use sa_policy::Reason;
use sa_runtime::{Error, client::Client};

use crate::signing::{KeyHandle, Trust};

/// One reply may come from a single API server that is out of step, or briefly unwell.
const REPLIES_TO_CONVINCE: u8 = 3;

pub(super) struct Standing {
    pub key: KeyHandle,
    /// `None` until the server has answered.
    pub trust: Option<Trust>,
    was_published: bool,
    rejections: u8,
    failures: u8,
}

impl Standing {
    pub fn new(key: KeyHandle) -> Self {
        Self { key, trust: None, was_published: false, rejections: 0, failures: 0 }
    }

    pub fn can_sign(&self) -> bool {
        matches!(self.trust, Some(Trust::Trusted | Trust::Unknown))
    }

    pub fn is_settled(&self) -> bool {
        self.can_sign() && self.rejections == 0
    }

    pub async fn review(&mut self, client: &Client, in_use: bool) {
        let before = self.trust;
        match self.ask(client, in_use).await {
            Ok(answer) => answer.into_iter().for_each(|answer| self.weigh(answer)),
            // With the server out of reach nothing could be filled anyway.
            Err(error) if matches!(error.code(), None | Some(401)) => {}
            Err(_) => {
                self.failures = self.failures.saturating_add(1);
                self.trust =
                    before.or((self.failures >= REPLIES_TO_CONVINCE).then_some(Trust::Unknown));
            }
        }
        let key_id = self.key.id();
        match self.trust.filter(|_| self.trust != before) {
            Some(Trust::Trusted) => tracing::info!(key_id, "the API server trusts the signing key"),
            Some(Trust::Unknown) => {
                tracing::warn!(
                    key_id,
                    "cannot tell whether the API server trusts the signing key; signing with it"
                );
            }
            Some(Trust::Untrusted) => tracing::error!(
                key_id,
                reason = %Reason::KeyUntrusted,
                "the API server does not trust the signing key, so it will sign nothing; \
                 add its public half to kube-apiserver's --service-account-key-file"
            ),
            None => {}
        }
    }

    /// `None` if there is no cause to probe again, which keeps a settled cluster free of POSTs.
    async fn ask(&mut self, client: &Client, in_use: bool) -> Result<Option<Trust>, Error> {
        if self.key.is_published(client).await.unwrap_or(false) {
            self.was_published = true;
            return Ok(Some(Trust::Trusted));
        }
        if self.is_settled() && !self.was_published && !in_use {
            return Ok(None);
        }
        let answer = self.key.probe(client).await?;
        self.was_published = false;
        Ok(Some(answer))
    }

    fn weigh(&mut self, answer: Trust) {
        self.rejections =
            if answer == Trust::Untrusted { self.rejections.saturating_add(1) } else { 0 };
        self.trust = match (self.trust, answer) {
            (Some(known), Trust::Unknown) => Some(known),
            (Some(Trust::Trusted), Trust::Untrusted) if self.rejections < REPLIES_TO_CONVINCE => {
                self.trust
            }
            _ => Some(answer),
        };
    }
}
