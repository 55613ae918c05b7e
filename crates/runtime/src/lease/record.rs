//! A Lease as it is stored.

use std::{borrow::Cow, time::Duration};

use chrono::{DateTime, Utc};
use prost::Message;

use crate::{
    Draft, Error, Key,
    object::{Facts, Meta, Object},
    protobuf::{Fields, Time, values_at},
};

const SPEC: u32 = 2;

#[derive(Clone)]
pub(super) struct Record {
    draft: Draft,
    spec: Spec,
    stored: bool,
}

#[derive(Clone, Message)]
struct Spec {
    #[prost(bytes, optional, tag = 1)]
    holder_identity: Option<Vec<u8>>,
    #[prost(int32, tag = 2)]
    lease_duration_seconds: i32,
    #[prost(message, optional, tag = 3)]
    acquire_time: Option<Time>,
    #[prost(message, optional, tag = 4)]
    renew_time: Option<Time>,
    #[prost(int32, optional, tag = 5)]
    lease_transitions: Option<i32>,
}

impl Record {
    pub fn unclaimed(key: &Key) -> Self {
        Self {
            draft: Draft::new(key.name(), Fields::default()),
            spec: Spec::default(),
            stored: false,
        }
    }

    pub fn holder(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.spec.holder_identity())
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.spec.lease_duration_seconds.try_into().unwrap_or_default())
    }

    /// Goes by the holder's clock, so it is good for advice and never for an election.
    pub fn is_held_at(&self, now: DateTime<Utc>) -> bool {
        let renewed = self.spec.renew_time.and_then(Time::read);
        !self.holder().is_empty() && renewed.is_some_and(|renewed| now - self.duration() < renewed)
    }

    pub fn is_stored(&self) -> bool {
        self.stored
    }

    /// Whether `other` shows no sign of life from the holder beyond what this one does.
    pub fn same_claim(&self, other: &Self) -> bool {
        self.draft.fields == other.draft.fields
    }

    /// This Lease as held by `identity` from now. An empty identity releases it.
    pub fn held_by(&self, identity: &str, duration: Duration) -> Draft {
        let now = Time::of(Utc::now());
        let acquires = self.holder() != identity && !identity.is_empty();
        let claim = Spec {
            holder_identity: Some(identity.into()),
            lease_duration_seconds: duration.as_secs_f64().ceil() as i32,
            acquire_time: acquires.then_some(now),
            renew_time: Some(now),
            lease_transitions: acquires
                .then(|| self.spec.lease_transitions().saturating_add(self.stored.into())),
        };
        let mut next = self.draft.clone();
        next.fields.patch(SPEC, &claim);
        next
    }
}

impl Facts for Record {
    fn read(object: &[u8]) -> Result<Object<Self>, Error> {
        let spec = Spec::decode(&*values_at(object, &[SPEC])?.concat())?;
        Ok(Meta::of(object)?.with(Self { draft: Draft::of(object)?, spec, stored: true }))
    }
}
