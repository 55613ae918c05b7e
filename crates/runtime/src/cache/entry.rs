//! An object that sorts by its own key, so that the cache holds one pointer for it and no more.

use std::{borrow::Borrow, cmp::Ordering, sync::Arc};

use crate::{Key, Object};

pub(super) struct Entry<F>(pub Arc<Object<F>>);

impl<F> Borrow<Key> for Entry<F> {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl<F> Ord for Entry<F> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key.cmp(&other.0.key)
    }
}

impl<F> PartialOrd for Entry<F> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<F> PartialEq for Entry<F> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl<F> Eq for Entry<F> {}
