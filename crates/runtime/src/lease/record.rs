//! A Lease as it is stored.

use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::{
    api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{Facts, Key, Meta, Unknown};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    pub metadata: Meta,
    spec: Spec,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
struct Spec {
    #[serde(flatten)]
    known: LeaseSpec,
    #[serde(flatten)]
    unknown: Unknown,
}

crate::slim!(Record);

impl Facts for Record {
    type Source = Self;

    fn of(source: &Self) -> Self {
        source.clone()
    }
}

impl Record {
    pub(super) fn unclaimed(key: &Key) -> Self {
        let mut record = Self::default();
        record.metadata.known.name = Some(key.name().into());
        record
    }

    pub fn holder(&self) -> &str {
        self.spec.known.holder_identity.as_deref().unwrap_or_default()
    }

    pub(super) fn duration(&self) -> Duration {
        Duration::from_secs(self.spec.known.lease_duration_seconds.unwrap_or(0).max(0) as u64)
    }

    /// Goes by the holder's clock, so it is good for advice and never for an election.
    pub(super) fn is_held_at(&self, now: DateTime<Utc>) -> bool {
        let renewed = self.spec.known.renew_time.as_ref().map(|time| time.0.as_millisecond());
        !self.holder().is_empty() && renewed > Some((now - self.duration()).timestamp_millis())
    }

    pub(super) fn is_stored(&self) -> bool {
        !self.metadata.uid().is_empty()
    }

    /// Whether `other` shows no sign of life from the holder beyond what this one does.
    pub(super) fn same_claim(&self, other: &Self) -> bool {
        self.spec == other.spec
    }

    /// This Lease as held by `identity` from now. An empty identity releases it.
    pub(super) fn held_by(&self, identity: &str, duration: Duration) -> Self {
        let (mut next, now) = (self.clone(), Some(MicroTime(Timestamp::now())));
        let spec = &mut next.spec.known;
        if self.holder() != identity && !identity.is_empty() {
            let transitions =
                spec.lease_transitions.unwrap_or(0).saturating_add(self.is_stored().into());
            (spec.acquire_time, spec.lease_transitions) = (now.clone(), Some(transitions));
        }
        (spec.holder_identity, spec.renew_time) = (Some(identity.into()), now);
        spec.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
        next
    }
}
