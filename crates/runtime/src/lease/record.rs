//! A Lease as it is stored.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};

use crate::{
    Error, Key,
    object::{self, Facts, Meta, Object},
};

#[derive(Clone)]
pub(super) struct Record(pub Value);

impl Record {
    pub fn unclaimed(key: &Key) -> Self {
        Self(json!({ "metadata": { "namespace": key.namespace(), "name": key.name() } }))
    }

    pub fn holder(&self) -> &str {
        self.0["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.0["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default())
    }

    /// Goes by the holder's clock, so it is good for advice and never for an election.
    pub fn is_held_at(&self, now: DateTime<Utc>) -> bool {
        let renewed = self.0["spec"]["renewTime"]
            .as_str()
            .and_then(|time| time.parse::<DateTime<Utc>>().ok());
        !self.holder().is_empty() && renewed.is_some_and(|renewed| now < renewed + self.duration())
    }

    pub fn is_stored(&self) -> bool {
        self.0["metadata"]["resourceVersion"].is_string()
    }

    /// Whether `other` shows no sign of life from the holder beyond what this one does.
    pub fn same_claim(&self, other: &Self) -> bool {
        self.0["spec"] == other.0["spec"]
    }

    pub fn annotate(&mut self, name: &str, value: Option<&str>) {
        let annotations = &mut self.0["metadata"]["annotations"];
        match value {
            Some(value) => annotations[name] = value.into(),
            None => drop(annotations.as_object_mut().map(|all| all.remove(name))),
        }
    }

    /// This Lease as held by `identity` from now. An empty identity releases it.
    pub fn held_by(&self, identity: &str, duration: Duration) -> Self {
        let now = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
        let mut next = self.0.clone();
        let spec = &mut next["spec"];
        if self.holder() != identity && !identity.is_empty() {
            let transitions = spec["leaseTransitions"].as_i64().unwrap_or_default();
            spec["leaseTransitions"] =
                (transitions + i64::from(self.is_stored())).min(i32::MAX.into()).into();
            spec["acquireTime"] = now.as_str().into();
        }
        spec["holderIdentity"] = identity.into();
        spec["leaseDurationSeconds"] = (duration.as_secs_f64().ceil() as i32).into();
        spec["renewTime"] = now.into();
        Self(next)
    }
}

impl Facts for Record {
    fn read(json: &str) -> Result<Object<Self>, Error> {
        Ok(Meta::of(json)?.with(Self(object::editable(json)?)))
    }
}
