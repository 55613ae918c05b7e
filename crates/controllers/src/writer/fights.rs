//! Backing off from an object that our writes do not settle, because another controller or an
//! admission webhook keeps undoing them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use chrono::Utc;
use parking_lot::Mutex;
use sa_policy::{Uid, fight::Reverts};
use sa_runtime::{Key, Throttle};

use super::Action;
use crate::metrics::{FIGHTS, FOUGHT_OVER};

/// Writers choose their own names, so only this many become label values.
const MOST_NAMED_RIVALS: usize = 8;
const OTHER_RIVALS: &str = "other";
const UNKNOWN_RIVAL: &str = "unknown";

/// An object, and a kind of write to it. The UID is the namespace's for an object that is created.
type Target = (Key, Option<Action>, Uid);

#[derive(Default)]
struct Fight {
    reverts: Reverts,
    /// It has been let through the trickle, and not written since.
    has_turn: bool,
    /// Its label in the metrics.
    rival: Option<Arc<str>>,
}

pub(crate) struct Fights {
    fights: Arc<Mutex<BTreeMap<Target, Fight>>>,
    rivals: Mutex<BTreeSet<Arc<str>>>,
    /// However many objects are fought over, their writes share this.
    trickle: Throttle,
    pruning: Throttle,
}

impl Fights {
    pub fn new() -> Self {
        let fights = Arc::<Mutex<BTreeMap<Target, Fight>>>::default();
        let measured = fights.clone();
        sa_runtime::metrics::before_scrape(move || {
            FOUGHT_OVER.reset();
            FOUGHT_OVER.with_label_values(&[OTHER_RIVALS]);
            let mut fights = measured.lock();
            prune(&mut fights);
            let active = fights.values().filter(|fight| fight.is_on());
            for rival in active.filter_map(|fight| fight.rival.as_deref()) {
                FOUGHT_OVER.with_label_values(&[rival]).inc();
            }
        });
        FIGHTS.with_label_values(&[OTHER_RIVALS]);
        Self {
            fights,
            rivals: Mutex::default(),
            trickle: Throttle::new(Duration::from_secs(1), 5),
            pruning: Throttle::new(Duration::from_secs(2), 1),
        }
    }

    /// Notes that an object which held our CA no longer does, however long ago we wrote it.
    pub fn reverted(&self, action: Action, key: &Key, uid: &Uid) {
        self.update(action, key, uid, |fight| fight.reverts.record(Utc::now()));
    }

    /// A new CA may be the operator's answer to the fight, so it starts with a clean slate.
    pub fn forget(&self) {
        *self.fights.lock() = BTreeMap::new();
    }

    /// Notes that the object needs some work. Its turn may come much later.
    pub fn note_change(&self, key: &Key) {
        let mut fights = self.fights.lock();
        let from = fights.range_mut((key.clone(), None, Uid::default())..);
        for (_, fight) in from.take_while(|(target, _)| target.0 == *key) {
            fight.reverts.note_change(Utc::now());
        }
    }

    pub(super) fn is_on(&self, action: Action, key: &Key, uid: &Uid) -> bool {
        self.fights.lock().get(&target(action, key, uid)).is_some_and(Fight::is_on)
    }

    /// How long a write that is due has to wait, if at all.
    pub fn pause(&self, action: Action, key: &Key, uid: &Uid) -> Option<Duration> {
        let (mut fights, now) = (self.fights.lock(), Utc::now());
        let Fight { reverts, has_turn, .. } = fights.get_mut(&target(action, key, uid))?;
        reverts.note_due(now);
        if let Ok(remaining) = (reverts.paused_until(now)? - now).to_std() {
            return Some(remaining);
        }
        *has_turn = *has_turn || self.trickle.allows();
        (!*has_turn).then_some(Duration::from_secs(10))
    }

    /// Notes a write. If it is part of a fight, returns what to tell the object's owner.
    pub(super) fn wrote(
        &self,
        action: Action,
        key: &Key,
        uid: &Uid,
        rival: Option<String>,
    ) -> Option<String> {
        self.update(action, key, uid, |fight| {
            fight.reverts.note_write(Utc::now());
            fight.has_turn = false;
            let rival = fight.is_on().then_some(rival)?;
            let label = fight.rival.insert(self.label(rival.as_deref().unwrap_or(UNKNOWN_RIVAL)));
            FIGHTS.with_label_values(&[&**label]).inc();
            Some(match rival {
                Some(rival) => format!(
                    "Field manager {rival:?} keeps writing a different CA, so repairs are slowed. \
                     Give both writers the same CA file, or switch one off."
                ),
                None => "What sa-controller-manager does to this object keeps being undone, so \
                         its writes are slowed. Look for an admission webhook or a controller \
                         that changes it."
                    .into(),
            })
        })
    }

    fn label(&self, rival: &str) -> Arc<str> {
        let mut rivals = self.rivals.lock();
        if rivals.len() < MOST_NAMED_RIVALS {
            rivals.insert(rival.into());
        }
        rivals.get(rival).cloned().unwrap_or_else(|| OTHER_RIVALS.into())
    }

    fn update<T>(
        &self,
        action: Action,
        key: &Key,
        uid: &Uid,
        edit: impl FnOnce(&mut Fight) -> T,
    ) -> T {
        let mut fights = self.fights.lock();
        if self.pruning.allows() {
            prune(&mut fights);
        }
        edit(fights.entry(target(action, key, uid)).or_default())
    }
}

impl Fight {
    fn is_on(&self) -> bool {
        self.reverts.paused_until(Utc::now()).is_some()
    }
}

/// A Secret that keeps coming back after its deletion has a new UID each time.
fn target(action: Action, key: &Key, uid: &Uid) -> Target {
    let uid = if matches!(action, Action::DeleteToken(_)) { Uid::default() } else { uid.clone() };
    (key.clone(), Some(action), uid)
}

fn prune(fights: &mut BTreeMap<Target, Fight>) {
    let now = Utc::now();
    fights.retain(|_, fight| fight.reverts.is_worth_keeping(now));
}
