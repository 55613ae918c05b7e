use sa_policy::{Account, Listing};
use sa_runtime::{Facts, Meta, Unknown};
use serde::{Deserialize, Serialize};

const MOST_CACHED_NAMES: usize = 128;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ServiceAccount {
    metadata: Meta,
    pub secrets: Vec<Reference>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Reference {
    #[serde(default)]
    pub name: String,
    #[serde(flatten)]
    unknown: Unknown,
}

sa_runtime::slim!(ServiceAccount);

pub struct AccountFacts(pub Account);

impl Facts for AccountFacts {
    type Source = ServiceAccount;

    fn of(ServiceAccount { metadata, secrets, .. }: &ServiceAccount) -> Self {
        let (created, terminating) = (metadata.created(), metadata.terminating());
        let secrets = secrets.iter().map(|secret| &secret.name).collect();
        Self(Account { uid: metadata.uid().into(), created, terminating, secrets })
    }
}

impl AccountFacts {
    /// For the cache, which must not grow with what a tenant lists.
    pub fn in_brief(account: &ServiceAccount) -> Self {
        let mut facts = Self::of(account);
        if account.secrets.len() > MOST_CACHED_NAMES {
            facts.0.secrets = Listing::TooLong;
        }
        facts
    }
}
