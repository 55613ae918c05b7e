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

    /// The next key of a group that `has_room`. With `stay`, that group keeps its turn.
    pub fn pop(&mut self, has_room: impl Fn(&str) -> bool, stay: bool) -> Option<Key> {
        let turn = self.turns.iter().position(|group| has_room(group))?;
        let group = self.turns.remove(turn)?;
        let keys = self.groups.get_mut(&group)?;
        let key = keys.pop_front();
        if keys.is_empty() {
            self.groups.remove(&group);
        } else {
            self.turns.insert(if stay { turn } else { self.turns.len() }, group);
        }
        key
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }
}
