//! The order in which waiting keys are served.

use std::collections::{HashMap, VecDeque};

use crate::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Something just happened, and someone may be waiting for the result.
    Fresh,
    Retry,
    /// Found by a list or a timer.
    Backlog,
}

/// Keys in turn by group, so that a namespace with thousands cannot hold up one with a few.
#[derive(Default)]
pub(super) struct RoundRobin {
    turns: VecDeque<Box<str>>,
    groups: HashMap<Box<str>, VecDeque<Key>>,
}

impl RoundRobin {
    pub fn push(&mut self, group: &str, key: Key) {
        if let Some(keys) = self.groups.get_mut(group) {
            keys.push_back(key);
        } else {
            self.groups.insert(group.into(), [key].into());
            self.turns.push_back(group.into());
        }
    }

    pub fn pop(&mut self) -> Option<Key> {
        let group = self.turns.pop_front()?;
        let keys = self.groups.get_mut(&group)?;
        let key = keys.pop_front();
        if keys.is_empty() {
            self.groups.remove(&group);
        } else {
            self.turns.push_back(group);
        }
        key
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }
}
