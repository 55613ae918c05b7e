//! Fills token Secrets, and deletes those whose account is gone.

mod edit;
mod history;
mod notes;
mod watch;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use edit::Edit;
pub(crate) use history::History;
use parking_lot::Mutex;
use sa_jwt::LegacyClaims;
use sa_policy::{
    Reason, Time,
    token::{self, Evidence, Lookup, Update, Verdict},
};
use sa_runtime::{
    Error, Key,
    object::{Facts, Object},
    queue::{Next, Queue},
};

use crate::{
    api,
    context::{Context, Reconciler},
    facts::{AccountFacts, SecretFacts},
    keyring::{Keyring, Signer},
    metrics::WAITING,
    writer::{Action, Outcome, Subject},
};

type Secret = Object<SecretFacts>;
type Account = Object<AccountFacts>;

pub(crate) struct Tokens<'a> {
    context: &'a Context,
    keyring: &'a Keyring,
    queue: Queue,
    /// Pairs of account and Secret.
    by_account: Mutex<BTreeSet<(Key, Key)>>,
}

/// The end of one attempt on one version of a Secret.
enum Step {
    Finished(Next),
    Written,
    ReadLive,
}

impl<'a> Tokens<'a> {
    pub fn new(context: &'a Context, keyring: &'a Keyring) -> Self {
        let caches = context.caches.clone();
        sa_runtime::metrics::before_scrape(move || {
            let secrets = caches.secrets.snapshot();
            let empty = secrets.iter().filter(|secret| !secret.facts.secret.has_token());
            let waits: Vec<_> =
                empty.filter_map(|secret| secret.facts.history.lock().waiting).collect();
            for reason in Reason::WAITS {
                let count = waits.iter().filter(|wait| **wait == reason).count();
                WAITING.with_label_values(&[reason.to_string()]).set(count as i64);
            }
        });
        let queue = Queue::new(
            "serviceaccount_tokens_secret",
            context.settings.token_workers,
            &context.retries,
        );
        Self { context, keyring, queue, by_account: Mutex::default() }
    }

    /// A standby reports no waits, and finds them afresh if it leads again.
    pub fn forget_waits(&self) {
        for secret in self.context.caches.secrets.snapshot() {
            secret.facts.history.lock().waiting = None;
        }
    }

    fn decide(&self, secret: &Secret, lookup: Lookup<'_>) -> Verdict {
        let Context { settings, client, caches, .. } = self.context;
        let settings =
            token::Settings { ca: self.context.ca_digest(), grace_period: settings.grace_period };
        let (history, signed) = (secret.facts.history.lock(), secret.facts.signed.as_ref());
        let key_id = signed.and_then(|signed| signed.key_id.as_deref());
        let evidence = Evidence {
            ending: history.ending(),
            born_with: history.born_with.clone(),
            signature: signed.map(|signed| caches.verifier.signature(signed)).unwrap_or_default(),
            signed_by_current_key: key_id.is_some()
                && key_id == self.keyring.signer.borrow().key_id(),
        };
        token::decide(&secret.facts.secret, &evidence, lookup, &settings, client.now())
    }

    fn judge_cached(&self, secret: &Secret) -> (Verdict, Option<Arc<Account>>) {
        let accounts = &self.context.caches.accounts;
        let account = self.context.caches.account_of(&secret.facts);
        match self.decide(secret, Lookup::Cached(account.as_ref().map(|account| &account.facts.0)))
        {
            Verdict::Update(_) if !accounts.is_watching() => (Verdict::Verify, account),
            verdict => (verdict, account),
        }
    }

    async fn judge(&self, secret: &Secret) -> Result<(Verdict, Option<Arc<Account>>), Error> {
        match (self.judge_cached(secret), &secret.facts.account) {
            ((Verdict::Verify, _), Some(key)) => {
                let live = self.context.read_live(&self.context.caches.accounts, key).await?;
                let account = live.map(|(account, _)| Arc::new(account));
                if let Some(account) = &account {
                    // It did not arrive stale after all: the cache of accounts was behind.
                    secret.facts.history.lock().born_with.take_if(|uid| *uid == account.uid);
                }
                Ok((
                    self.decide(
                        secret,
                        Lookup::Live(account.as_ref().map(|account| &account.facts.0)),
                    ),
                    account,
                ))
            }
            (judged, _) => Ok(judged),
        }
    }

    async fn attempt(&self, secret: &Secret, stored: Option<&[u8]>) -> Result<Step, Error> {
        match self.judge(secret).await? {
            (Verdict::Update(update), Some(account)) => {
                self.update(secret, stored, &account, update).await
            }
            (Verdict::Wait { reason, deadline }, _) => Ok(self.wait(secret, reason, deadline)),
            (Verdict::Delete(reason), _) => self.delete(secret, reason).await,
            _ => Ok(Step::Finished(Next::Done)),
        }
    }

    async fn update(
        &self,
        secret: &Secret,
        stored: Option<&[u8]>,
        account: &Account,
        update: Update,
    ) -> Result<Step, Error> {
        let Context { writer, fights, settings, .. } = self.context;
        let signer = self.keyring.signer.borrow().clone();
        let key = match signer {
            _ if !update.token || settings.dry_run => None,
            Signer::Ready(key) => Some(key),
            Signer::Held(reason) => return Ok(self.wait(secret, reason, None)),
            // Every Secret is reconsidered when that changes.
            Signer::Unchecked => return Ok(Step::Finished(Next::Done)),
        };
        let Some(stored) = stored else {
            return Ok(match fights.pause(api::SECRETS, &secret.key).filter(|_| !update.token) {
                Some(pause) => Step::Finished(Next::After(pause)),
                None => Step::ReadLive,
            });
        };
        if !update.token {
            fights.report(writer, Subject::new(api::SECRETS, secret), stored);
        }
        let claims = LegacyClaims {
            namespace: secret.key.namespace(),
            secret: secret.key.name(),
            secret_uid: &secret.uid,
            account: account.key.name(),
            account_uid: &account.uid,
        };
        let token = match key {
            Some(key) => Some(self.keyring.issue(&key, &claims).await?),
            None => None,
        };
        let ca = self.context.ca();
        let edit = Edit {
            update,
            token,
            ca: ca.as_deref(),
            namespace: secret.key.namespace(),
            account_uid: &account.uid,
        };
        let Some(edited) = edit.apply(stored)? else {
            return Ok(self.wait(secret, Reason::TooLarge, None));
        };
        let action = if update.token { Action::IssueToken } else { Action::UpdateSecret };
        let Outcome::Done(version) = writer.replace(action, api::SECRETS, secret, &edited).await?
        else {
            return Ok(Step::ReadLive);
        };
        if let Some(occasion) = update.occasion {
            let note = notes::renewed(occasion, account.key.name());
            writer.report(Subject::new(api::SECRETS, secret), "Renew", occasion, note);
        }
        let mut history = secret.facts.history.lock();
        history.waiting = None;
        if secret.facts.secret.bound_to.as_ref() != Some(&account.uid) && update.token {
            history.bound_at = version;
        }
        Ok(Step::Written)
    }

    fn wait(&self, secret: &Secret, reason: Reason, deadline: Option<Time>) -> Step {
        if secret.facts.history.lock().waiting.replace(reason) != Some(reason) {
            let note = notes::waiting(reason, account_name(secret), deadline);
            self.context.writer.report(Subject::new(api::SECRETS, secret), "Fill", reason, note);
        }
        let remaining = |deadline: Time| {
            (deadline - self.context.client.now()).to_std().unwrap_or(Duration::ZERO)
        };
        Step::Finished(deadline.map(remaining).map_or(Next::Done, Next::After))
    }

    async fn delete(&self, secret: &Secret, reason: Reason) -> Result<Step, Error> {
        let writer = &self.context.writer;
        if writer.delete_token(secret, reason).await? == Outcome::Stale {
            return Ok(Step::ReadLive);
        }
        if let Some(note) = notes::deleted(reason, account_name(secret)) {
            writer.report(Subject::new(api::SECRETS, secret), "Delete", reason, note);
        }
        Ok(Step::Written)
    }
}

impl Reconciler for Tokens<'_> {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Secrets are decided one by one, so work starts while their list is still arriving.
    async fn ready(&self) {
        self.context.caches.accounts.synced().await;
    }

    fn keys(&self) -> Vec<Key> {
        self.context.caches.secrets.keys()
    }

    fn is_due(&self, key: &Key) -> bool {
        self.context
            .caches
            .secrets
            .get(key)
            .is_some_and(|secret| self.judge_cached(&secret).0 != Verdict::Leave)
    }

    async fn reconcile(&self, key: Key) -> Result<Next, Error> {
        let secrets = &self.context.caches.secrets;
        let Some(cached) = secrets.get(&key).filter(|cached| !cached.is_outdated()) else {
            return Ok(Next::Done);
        };
        let mut step =
            self.attempt(&cached, cached.facts.body.as_ref().map(|body| body.bytes())).await?;
        if let Step::ReadLive = step {
            // If it is gone or replaced, the watch will say so.
            let live = self.context.read_live(secrets, &key).await?;
            let Some((mut live, stored)) = live.filter(|(live, _)| live.uid == cached.uid) else {
                return Ok(Next::Done);
            };
            if live.facts.account == cached.facts.account {
                live.facts.inherit(&cached.facts);
            }
            step = self.attempt(&live, Some(&stored)).await?;
        }
        match step {
            Step::Finished(next) => Ok(next),
            Step::Written => {
                cached.mark_outdated();
                Ok(Next::Done)
            }
            Step::ReadLive => Err(Error::Conflict),
        }
    }
}

fn account_name(secret: &Secret) -> &str {
    secret.facts.account.as_ref().map_or("", Key::name)
}
