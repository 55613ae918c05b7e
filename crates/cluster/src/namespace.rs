use sa_runtime::{Facts, Meta};
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct Namespace {
    metadata: Meta,
    status: Option<Status>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Status {
    phase: Option<String>,
}

sa_runtime::slim!(Namespace);

pub struct NamespaceFacts(pub sa_policy::namespace::Namespace);

impl Facts for NamespaceFacts {
    type Source = Namespace;

    fn of(Namespace { status, .. }: &Namespace) -> Self {
        let phase = status.as_ref().and_then(|status| status.phase.as_deref());
        Self(sa_policy::namespace::Namespace { active: phase == Some("Active") })
    }
}
