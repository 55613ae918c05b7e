//! What a signer signs with and publishes, as one consistent set.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use sa_jwt::{
    KeyError, KeyFile, PublicKey,
    key_file::{Entry, State},
};

use crate::{
    held_key::HeldKey,
    protocol::{FetchKeysResponse, Key, Timestamp},
};

/// A new key is fetched as soon as a token names it, so this bounds only how long a retired one lives.
const REFRESH_HINT_SECONDS: i64 = 5;

pub struct Keys {
    file: KeyFile,
    /// One for each of the file's entries.
    held: Vec<Option<Arc<HeldKey>>>,
    /// The keys of the other files, and whether each is hidden.
    others: Vec<(PublicKey, bool)>,
    loaded: DateTime<Utc>,
}

impl Keys {
    /// A key that `earlier` has keeps its sessions and its health.
    pub fn new(
        file: KeyFile,
        mut others: Vec<(PublicKey, bool)>,
        earlier: Option<&Self>,
    ) -> Result<Self, KeyError> {
        let loaded = Utc::now();
        file.require_signer(loaded)?;
        others.retain(|(key, _)| !file.has_retired(key.id()));
        let hold = |Entry { public, holder, .. }: &Entry| {
            let (holder, mut known) =
                (holder.as_ref()?, earlier.iter().flat_map(|it| &it.held).flatten());
            Some(
                known
                    .find(|key| key.is(public, holder))
                    .cloned()
                    .unwrap_or_else(|| HeldKey::new(public, holder).into()),
            )
        };
        Ok(Self { held: file.entries.iter().map(hold).collect(), file, others, loaded })
    }

    fn held(&self, entry: &Entry) -> Option<&Arc<HeldKey>> {
        self.held[self.file.entries.element_offset(entry)?].as_ref()
    }

    pub(crate) fn signing(&self) -> &Arc<HeldKey> {
        self.file
            .signer(Utc::now())
            .and_then(|entry| self.held(entry))
            .expect("`new` found one, and any time has one")
    }

    /// Those that sign now or will.
    pub(crate) fn active(&self) -> Vec<(&Arc<HeldKey>, State)> {
        let keys =
            self.file.keys(Utc::now()).into_iter().filter(|(_, state)| *state <= State::Published);
        keys.filter_map(|(entry, state)| Some((self.held(entry)?, state))).collect()
    }

    /// Any file can hide a key, unless it signs or will: the API server refuses such tokens.
    pub(crate) fn all(&self) -> Vec<(&PublicKey, State)> {
        let mut keys = Vec::from_iter(
            self.file.keys(Utc::now()).into_iter().map(|(entry, state)| (&entry.public, state)),
        );
        for (key, is_hidden) in &self.others {
            let state = if *is_hidden { State::Hidden } else { State::Verifying };
            match keys.iter_mut().find(|(known, _)| known.id() == key.id()) {
                Some(known) => known.1 = known.1.min(state),
                None => keys.push((key, state)),
            }
        }
        keys
    }

    pub(crate) fn published(&self) -> FetchKeysResponse {
        let key = |(key, state): (&PublicKey, State)| Key {
            key_id: key.id().to_string(),
            key: key.der().into(),
            exclude_from_oidc_discovery: state == State::Hidden,
        };
        let (seconds, nanos) =
            (self.loaded.timestamp(), self.loaded.timestamp_subsec_nanos() as i32);
        FetchKeysResponse {
            keys: self.all().into_iter().map(key).collect(),
            data_timestamp: Some(Timestamp { seconds, nanos }),
            refresh_hint_seconds: REFRESH_HINT_SECONDS,
        }
    }

    pub fn signing_key_id(&self) -> &str {
        self.signing().public.id()
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.signing().fault().map_or(Ok(()), Err)
    }

    pub fn has_retired(&self, key_id: &str) -> bool {
        self.file.has_retired(key_id)
    }

    /// The ids of our keys that `newer` lacks.
    pub fn dropped_by(&self, newer: &Self) -> Vec<&str> {
        let kept = newer.all();
        let ids = self.all().into_iter().map(|(key, _)| &**key.id());
        ids.filter(|id| kept.iter().all(|(key, _)| **key.id() != **id)).collect()
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.file.text() == other.file.text() && self.published().keys == other.published().keys
    }
}
