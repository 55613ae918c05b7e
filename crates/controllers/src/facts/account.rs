use prost::Message;
use sa_policy::{Account, Listing};
use sa_runtime::{
    Draft, Error,
    object::{Facts, Meta, Object},
};

pub(crate) struct AccountFacts(pub Account);

const SECRETS: u32 = 2;
const MOST_CACHED_NAMES: usize = 128;

#[derive(Message)]
struct Wire {
    #[prost(message, repeated, tag = 2)]
    secrets: Vec<Reference>,
}

#[derive(Message)]
struct Reference {
    #[prost(bytes, tag = 3)]
    name: Vec<u8>,
}

impl Facts for AccountFacts {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        let (metadata, Wire { secrets }) = (Meta::of(object)?, Wire::decode(object)?);
        let secrets = secrets.iter().map(|secret| String::from_utf8_lossy(&secret.name)).collect();
        let (created, terminating) = (metadata.created(), metadata.terminating());
        let mut account =
            metadata.with(Self(Account { created, terminating, secrets, ..Account::default() }));
        account.facts.0.uid = account.uid.clone();
        Ok(account)
    }
}

impl AccountFacts {
    /// For the cache, which must not grow with what a tenant lists.
    pub fn read_briefly(object: &[u8]) -> Result<Object<Self>, Error> {
        let mut account = Self::read(object)?;
        if account.facts.0.secrets.len() > MOST_CACHED_NAMES {
            account.facts.0.secrets = Listing::TooLong;
        }
        Ok(account)
    }
}

pub(crate) fn unlist_secrets(account: &mut Draft, names: &[&String]) {
    let is_named = |secret: Reference| names.iter().any(|name| name.as_bytes() == secret.name);
    account.fields.retain(SECRETS, |secret| !Reference::decode(secret).is_ok_and(is_named));
}
