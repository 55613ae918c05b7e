//! From changes in the caches to the Secrets that they concern.

use sa_runtime::{
    Key,
    cache::{Change, Seen},
    object::Object,
};

use super::{Tokens, history::AccountEnd};
use crate::{
    api,
    context::Reconciler,
    facts::{AccountFacts, SecretFacts},
};

impl Tokens<'_> {
    pub fn on_secret(&self, change: &Change<'_, SecretFacts>) {
        let entry = |secret: &Object<SecretFacts>| {
            Some((secret.facts.account.clone()?, secret.key.clone()))
        };
        let (before, after) = match *change {
            Change::Stored { before, after, .. } => (before.and_then(entry), entry(after)),
            Change::Removed { before, .. } => (entry(before), None),
            Change::Relisted => return self.resync(),
        };
        if before != after {
            let mut by_account = self.by_account.lock();
            before.map(|entry| by_account.remove(&entry));
            by_account.extend(after);
        }
        if let Change::Stored { before, after, seen } = *change {
            before.inspect(|before| self.witness(before, after, seen));
            self.consider(after.key.clone(), seen);
        }
    }

    pub fn on_account(&self, change: &Change<'_, AccountFacts>) {
        let (account, gone_at, seen) = match *change {
            Change::Stored { before: Some(before), after, .. }
                if before.facts.0.terminating == after.facts.0.terminating =>
            {
                return;
            }
            Change::Stored { after, seen, .. } => (after, None, seen),
            Change::Removed { before, version, seen } => (before, Some(version), seen),
            Change::Relisted => return self.resync(),
        };
        for key in self.secrets_naming(&account.key) {
            let Some(secret) = self.context.caches.secrets.get(&key) else { continue };
            let mut history = secret.facts.history.lock();
            match gone_at {
                Some(version) if secret.facts.secret.belongs_to(&account.facts.0) => {
                    let end = AccountEnd {
                        uid: account.uid.clone(),
                        version: version.parse().ok(),
                        seen,
                    };
                    history.account_end = Some(Box::new(end));
                }
                Some(_) => {}
                // It is back: an old list, or a restore of etcd.
                None => drop(history.account_end.take_if(|end| end.uid == account.uid)),
            }
            drop(history);
            self.consider(key, seen);
        }
    }

    fn witness(&self, before: &Object<SecretFacts>, after: &Object<SecretFacts>, seen: Seen) {
        let (old, new, ca) = (&before.facts.secret, &after.facts.secret, self.context.ca_digest());
        if ca.is_some() && old.ca == ca && new.ca != ca {
            self.context.fights.reverted(api::SECRETS, &after.key);
        }
        let mut history = after.facts.history.lock();
        if seen == Seen::Watched && !old.has_token && old.bound_to.is_none() && new.has_token {
            history.filled_at = after.version.parse().ok();
        }
        if before.facts.account != after.facts.account {
            (history.account_end, history.waiting) = (None, None);
        }
    }

    fn secrets_naming(&self, account: &Key) -> Vec<Key> {
        let by_account = self.by_account.lock();
        let from = by_account.range((account.clone(), Key::new("", ""))..);
        from.take_while(|(named, _)| named == account).map(|(_, secret)| secret.clone()).collect()
    }
}
