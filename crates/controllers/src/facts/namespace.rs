use sa_policy::namespace::Namespace;
use sa_runtime::{
    Error,
    object::{Facts, Meta, Object, Text},
};
use serde::Deserialize;

pub(crate) struct NamespaceFacts(pub Namespace);

#[derive(Deserialize)]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(borrow, default)]
    status: Status<'a>,
}

#[derive(Default, Deserialize)]
struct Status<'a> {
    #[serde(borrow, default)]
    phase: Text<'a>,
}

impl Facts for NamespaceFacts {
    fn read(json: &str) -> Result<Object<Self>, Error> {
        let Wire { metadata, status } = serde_json::from_str(json)?;
        Ok(metadata.with(Self(Namespace { active: &*status.phase == "Active" })))
    }
}
