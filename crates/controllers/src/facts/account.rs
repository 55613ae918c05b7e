use sa_policy::{Account, Name};
use sa_runtime::{
    Error,
    object::{Facts, Meta, Object, Text},
};
use serde::Deserialize;

pub(crate) struct AccountFacts(pub Account);

#[derive(Deserialize)]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(borrow, default)]
    secrets: Vec<Reference<'a>>,
}

#[derive(Deserialize)]
struct Reference<'a> {
    #[serde(borrow, default)]
    name: Text<'a>,
}

impl Facts for AccountFacts {
    fn read(json: &str) -> Result<Object<Self>, Error> {
        let Wire { metadata, secrets } = serde_json::from_str(json)?;
        let mut secrets: Box<[Name]> = secrets.iter().map(|secret| (*secret.name).into()).collect();
        secrets.sort_unstable();
        let (created, terminating) = (metadata.created(), metadata.terminating());
        let mut object =
            metadata.with(Self(Account { created, terminating, secrets, ..Account::default() }));
        object.facts.0.uid = object.uid.clone();
        Ok(object)
    }
}
