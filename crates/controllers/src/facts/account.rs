use prost::Message;
use sa_policy::{Account, Name};
use sa_runtime::{
    Draft, Error,
    object::{Facts, Meta, Object},
};

pub(crate) struct AccountFacts(pub Account);

const SECRETS: u32 = 2;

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
        let mut secrets: Box<[Name]> =
            secrets.iter().map(|secret| String::from_utf8_lossy(&secret.name).into()).collect();
        secrets.sort_unstable();
        let (created, terminating) = (metadata.created(), metadata.terminating());
        let mut account =
            metadata.with(Self(Account { created, terminating, secrets, ..Account::default() }));
        account.facts.0.uid = account.uid.clone();
        Ok(account)
    }
}

pub(crate) fn unlist_secrets(account: &mut Draft, names: &[&String]) {
    let is_named = |secret: Reference| names.iter().any(|name| name.as_bytes() == secret.name);
    account.fields.retain(SECRETS, |secret| !Reference::decode(secret).is_ok_and(is_named));
}
