//! How many workers one namespace may hold, and how many bytes large objects may have in flight.
//!
//! A namespace starts with a few workers and earns one more for each key that it finishes quickly. If a
//! webhook makes its writes hang, it therefore holds only those few.

use std::{collections::HashMap, time::Duration};

use crate::Key;

const FIRST_SHARE: usize = 4;
/// Work that takes longer puts its namespace back to the first share.
pub(super) const QUICK: Duration = Duration::from_secs(1);
const LARGE_OBJECT: u32 = 64 * 1024;
const LARGE_BYTES_AT_ONCE: u32 = 1024 * 1024;
/// Large objects wait as one group. No namespace has this name.
const LARGE: &str = "/large";

#[derive(Default)]
pub(super) struct Shares {
    workers: usize,
    namespaces: HashMap<Box<str>, Share>,
    large_bytes: u32,
}

struct Share {
    held: usize,
    allowed: usize,
}

/// The group in which a key waits its turn.
pub(super) fn group(key: &Key, size: u32) -> &str {
    if size >= LARGE_OBJECT { LARGE } else { key.namespace() }
}

impl Shares {
    pub fn new(workers: usize) -> Self {
        Self { workers, ..Self::default() }
    }

    pub fn has_room(&self, group: &str) -> bool {
        (group != LARGE || self.large_bytes < LARGE_BYTES_AT_ONCE)
            && self.namespaces.get(group).is_none_or(|share| share.held < share.allowed)
    }

    pub fn take(&mut self, key: &Key, size: u32) {
        let group = group(key, size);
        let first = Share { held: 0, allowed: FIRST_SHARE.min(self.workers.div_ceil(2)) };
        self.namespaces.entry(group.into()).or_insert(first).held += 1;
        self.large_bytes += if group == LARGE { size } else { 0 };
    }

    pub fn give_back(&mut self, key: &Key, size: u32, took: Duration) {
        let group = group(key, size);
        self.large_bytes -= if group == LARGE { size } else { 0 };
        let Some(share) = self.namespaces.get_mut(group) else { return };
        let most =
            if took < QUICK { self.workers * 3 / 4 } else { FIRST_SHARE.min(self.workers / 2) };
        share.allowed = (share.allowed + 1).min(most.max(1));
        share.held -= 1;
        if share.held == 0 {
            self.namespaces.remove(group);
        }
    }
}
