//! What the API server has said of one key, over time.

use sa_cluster::{KeyHandle, Trust};
use sa_policy::Reason;
use sa_runtime::{Client, Error};

/// One reply may come from a single API server that is out of step, or briefly unwell.
const REPLIES_TO_CONVINCE: u8 = 3;
const NO_PERMISSION: &str =
    "it is not in a JWKS that we may read, and we may not create TokenReviews";

pub(super) struct TrustRecord {
    pub key: KeyHandle,
    /// `None` until the server has answered.
    pub trust: Option<Trust>,
    was_published: bool,
    /// It has since left the JWKS, and no review has said whether it is merely hidden.
    is_withdrawn: bool,
    /// These count replies in a row: rejections of the key, refusals to say, and any non-answer.
    rejections: u8,
    refusals: u8,
    failures: u8,
}

impl TrustRecord {
    pub fn new(key: KeyHandle) -> Self {
        Self {
            key,
            trust: None,
            was_published: false,
            is_withdrawn: false,
            rejections: 0,
            refusals: 0,
            failures: 0,
        }
    }

    pub fn can_sign(&self) -> bool {
        matches!(self.trust, Some(Trust::Trusted | Trust::Unknown))
    }

    pub fn is_settled(&self) -> bool {
        self.can_sign() && self.rejections == 0 && !self.is_withdrawn
    }

    /// Whether the server has failed to answer for long enough to tell of it.
    pub fn is_unanswered(&self) -> bool {
        self.trust.is_none() && self.failures >= REPLIES_TO_CONVINCE
    }

    /// With `may_guess`, a lasting lack of permission to ask lets the key sign.
    pub async fn review(&mut self, client: &Client, in_use: bool, may_guess: bool) {
        let before = self.trust;
        let Some(reply) = self.ask(client, in_use).await.transpose() else { return };
        let key_id = self.key.id();
        let count = |streak: u8, goes_on: bool| if goes_on { streak.saturating_add(1) } else { 0 };
        self.refusals = count(self.refusals, matches!(reply, Ok(Trust::Unknown)));
        self.failures = count(self.failures, matches!(reply, Ok(Trust::Unknown) | Err(_)));
        match reply {
            Ok(answer @ (Trust::Trusted | Trust::Untrusted)) => {
                self.is_withdrawn = false;
                self.rejections = count(self.rejections, answer == Trust::Untrusted);
                let is_doubted = (1..REPLIES_TO_CONVINCE).contains(&self.rejections);
                if !(is_doubted && before == Some(Trust::Trusted)) {
                    self.trust = Some(answer);
                }
            }
            _ if before.is_some() && self.is_withdrawn && self.failures >= REPLIES_TO_CONVINCE => {
                tracing::error!(key_id, "the signing key has left the JWKS; not using it");
                self.trust = None;
            }
            _ if before.is_none() && may_guess && self.refusals >= REPLIES_TO_CONVINCE => {
                self.trust = Some(Trust::Unknown);
            }
            _ if before.is_none() && self.failures == 1 => tracing::warn!(
                key_id,
                err = reply.map_or_else(|error| error.to_string(), |_| NO_PERMISSION.into()),
                "cannot tell whether the API server trusts the signing key; not using it yet"
            ),
            _ => {}
        }
        match self.trust.filter(|_| self.trust != before) {
            Some(Trust::Trusted) => tracing::info!(key_id, "the API server trusts the signing key"),
            Some(Trust::Unknown) => tracing::warn!(
                key_id,
                err = NO_PERMISSION,
                "cannot tell whether the API server trusts the signing key; signing with it"
            ),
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
        let published = self.key.is_published(client).await;
        if let Ok(Some(true)) = published {
            self.was_published = true;
            return Ok(Some(Trust::Trusted));
        }
        self.is_withdrawn |= self.was_published && matches!(published, Ok(Some(false)));
        let is_confirmed =
            self.trust == Some(Trust::Trusted) && (self.rejections, self.failures) == (0, 0);
        if is_confirmed && !self.was_published && !in_use {
            return Ok(None);
        }
        let answer = self.key.probe(client).await?;
        if answer == Trust::Unknown {
            published?;
        } else {
            self.was_published = false;
        }
        Ok(Some(answer))
    }
}
