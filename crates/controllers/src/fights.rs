//! Backing off from another writer that keeps replacing our CA with its own.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use chrono::Utc;
use parking_lot::Mutex;
use sa_policy::{Reason, Time, fight::Reverts};
use sa_runtime::{Key, Resource, managers, throttle::Throttle};

use crate::{
    metrics::FIGHTS,
    writer::{Subject, Writer},
};

/// Writers choose their own names, so only this many become label values.
const MOST_NAMED_RIVALS: usize = 8;
const OTHER_RIVALS: &str = "other";

pub(crate) struct Fights {
    reverts: Mutex<HashMap<(&'static str, Key), Reverts>>,
    rivals: Mutex<BTreeSet<String>>,
    /// However many objects are fought over, their repairs share this.
    trickle: Throttle,
}

impl Fights {
    pub fn new() -> Self {
        FIGHTS.with_label_values(&[OTHER_RIVALS]).reset();
        Self {
            reverts: Mutex::default(),
            rivals: Mutex::default(),
            trickle: Throttle::new(Duration::from_secs(1), 5),
        }
    }

    /// Notes that an object which held our CA no longer does.
    pub fn reverted(&self, resource: Resource, key: &Key) {
        let (mut reverts, now) = (self.reverts.lock(), Utc::now());
        if reverts.len() == reverts.capacity() {
            reverts.retain(|_, reverts| reverts.is_recent(now));
            let room = reverts.len();
            reverts.reserve(room);
        }
        reverts.entry((resource.kind, key.clone())).or_default().record(now);
    }

    /// A new CA may be the operator's answer to the fight, so it starts with a clean slate.
    pub fn forget(&self) {
        *self.reverts.lock() = HashMap::new();
    }

    /// How long the object's repair has to wait, if at all.
    pub fn pause(&self, resource: Resource, key: &Key) -> Option<Duration> {
        let remaining = (self.paused_until(resource, key)? - Utc::now()).to_std().ok();
        remaining.or_else(|| (!self.trickle.allows()).then_some(Duration::from_secs(10)))
    }

    /// If the object is fought over, names whoever wrote the CA in `stored`, its current state.
    pub fn report(&self, writer: &Writer, subject: Subject, stored: &[u8]) {
        if self.paused_until(subject.resource, &subject.key).is_none() {
            return;
        }
        let rival = ca_writer(stored).unwrap_or_else(|| "unknown".into());
        let mut rivals = self.rivals.lock();
        if rivals.len() < MOST_NAMED_RIVALS {
            rivals.insert(rival.clone());
        }
        FIGHTS.with_label_values(&[rivals.get(&rival).map_or(OTHER_RIVALS, String::as_str)]).inc();
        let note = format!(
            "Field manager {rival:?} keeps writing a different CA, so repairs are slowed. \
             Give both writers the same CA file, or switch one off."
        );
        writer.report(subject, "Update", Reason::WriteFight, note);
    }

    fn paused_until(&self, resource: Resource, key: &Key) -> Option<Time> {
        self.reverts.lock().get(&(resource.kind, key.clone()))?.paused_until(Utc::now())
    }
}

/// The field manager, other than us, that is likeliest to have written an object's `ca.crt`.
pub fn ca_writer(object: &[u8]) -> Option<String> {
    let others = managers(object).ok()?.into_iter().filter(|(manager, _)| manager != crate::NAME);
    Some(others.max_by_key(|(_, owned)| owned.contains("\"f:ca.crt\""))?.0)
        .filter(|name| !name.is_empty())
}
