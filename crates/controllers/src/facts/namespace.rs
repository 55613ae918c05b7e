use sa_policy::namespace::Namespace;
use sa_runtime::{
    Error,
    object::{Facts, Meta, Object},
    protobuf::values_at,
};

pub(crate) struct NamespaceFacts(pub Namespace);

const STATUS_PHASE: &[u32] = &[3, 1];

impl Facts for NamespaceFacts {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        let active = values_at(object, STATUS_PHASE)? == [b"Active"];
        Ok(Meta::of(object)?.with(Self(Namespace { active })))
    }
}
