//! From changes in the caches to the Secrets that they concern.

use sa_cluster::AccountFacts;
use sa_runtime::{Change, Seen};

use super::{Secret, Tokens};
use crate::{Action, AnyWorker, TrackedSecret, Worker, history::AccountEnd};

pub(super) fn on_secret(worker: &Worker<Tokens>, change: &Change<'_, TrackedSecret>) {
    if let Change::Relisted = change {
        worker.resync();
    } else if let Change::Stored { before, after, seen } = *change {
        match before {
            Some(before) => worker.witness_change(before, after, seen),
            None if seen == Seen::Watched => worker.witness_creation(after),
            None => {}
        }
        worker.consider(after.key.clone(), seen);
    }
}

pub(super) fn on_account(worker: &Worker<Tokens>, change: &Change<'_, AccountFacts>) {
    let (account, gone_at, seen) = match *change {
        Change::Stored { before: Some(before), after, .. }
            if before.facts.0.terminating == after.facts.0.terminating =>
        {
            return;
        }
        Change::Stored { after, seen, .. } => (after, None, seen),
        Change::Removed { before, version, seen } => (before, Some(version), seen),
        Change::Relisted => return worker.resync(),
    };
    for key in worker.context.caches.secrets_naming(&account.key) {
        let Some(secret) = worker.context.caches.secrets.get(&key) else { continue };
        match gone_at {
            Some(version) if secret.facts.secret.belongs_to(&account.facts.0) => {
                let witnessed_in =
                    (seen == Seen::Watched).then(|| worker.context.client.link().epoch());
                let end = AccountEnd { uid: account.uid.clone(), version, witnessed_in };
                secret.facts.history.lock().account_end = Some(Box::new(end));
            }
            None if let Some(mut history) = secret.facts.history.lock_if_any() => {
                // It may even be back, after an old list or a restore of etcd.
                history.account_end.take_if(|end| end.uid == account.uid);
                history.born_with.take_if(|uid| *uid == account.uid);
            }
            _ => {}
        }
        worker.consider(key, seen);
    }
}

impl Tokens {
    fn witness_creation(&self, created: &Secret) {
        let (secret, history) = (&created.facts.secret, &created.facts.history);
        let Some(uid) = secret.tied_to() else { return };
        let account = self.context.caches.account_of(&created.facts);
        let exists = account.is_some_and(|account| account.uid == *uid);
        let mut history = history.lock();
        (history.bound_at, history.born_with) =
            (created.version.number(), (!exists).then(|| uid.clone()));
    }

    fn witness_change(&self, before: &Secret, after: &Secret, seen: Seen) {
        let (old, new, ca) = (&before.facts.secret, &after.facts.secret, self.context.ca_digest());
        if ca.is_some() && old.ca == ca && new.ca != ca {
            self.context.writer.fights.reverted(Action::UpdateSecret, &after.key, &after.uid);
        }
        let mut history = after.facts.history.lock();
        if seen == Seen::Watched && !old.has_token() && old.bound_to.is_none() && new.has_token() {
            history.bound_at = after.version.number();
        }
        if before.facts.account != after.facts.account {
            (history.account_end, history.born_with, history.waiting) = (None, None, None);
        }
    }
}
