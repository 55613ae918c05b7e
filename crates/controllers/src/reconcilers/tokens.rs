//! Fills token Secrets, and deletes those whose account is gone.

mod edit;
mod notes;
mod unlisting;
mod watch;

use std::sync::Arc;

use futures::FutureExt;
use sa_cluster::{AccountFacts, Secret as Stored, api};
use sa_jwt::LegacyClaims;
use sa_policy::{
    Reason, Time, Uid,
    token::{self, Evidence, Lookup, Update, Verdict},
};
use sa_runtime::{AnyCache, AnyReadAhead, Epoch, Error, Key, Next, Object, ReadAhead};

use crate::{
    Action, Activity, AnyWorker, Context, Descriptor, Reconciler, Rule, Setup, SigningState,
    TrackedSecret, Worker, attempt::Step, metrics::WAITING, writer::Outcome,
};

pub const TOKENS: Descriptor = Descriptor {
    name: "serviceaccount-token-controller",
    aliases: &["serviceaccount-token"],
    on_by_default: true,
    upstream: true,
    permissions: &[
        Rule::All("get list watch update", api::ACCOUNTS),
        Rule::All("get list watch update delete", api::SECRETS),
        Rule::Each("create", &[api::TOKEN_REVIEWS, api::EVENTS]),
        Rule::ReadJwks,
    ],
    start,
};

type Secret = Object<TrackedSecret>;
type Account = Object<AccountFacts>;

pub(crate) struct Tokens {
    context: Arc<Context>,
    ahead: Arc<ReadAhead<TrackedSecret>>,
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    let tokens = Tokens { context: context.clone(), ahead: context.read_secrets_ahead() };
    let worker = setup.add("serviceaccount_tokens_secret", context.settings.token_workers, tokens);
    worker
        .observe(&context.caches.secrets, watch::on_secret)
        .observe(&context.caches.accounts, watch::on_account);
    unlisting::start(setup);
    crate::inventory::start(setup, Some(worker.clone()));
    let measured = worker.clone();
    sa_runtime::metrics::before_scrape(move || measured.export_waits());
    let review_keys = async move { context.keyring.run(&context.client, || worker.resync()).await };
    setup.tasks.push(review_keys.boxed_local());
}

impl Tokens {
    fn export_waits(&self) {
        let secrets = self.context.caches.secrets.snapshot();
        let empty = secrets.iter().filter(|secret| !secret.facts.secret.has_token());
        let waits: Vec<_> = empty.filter_map(|secret| secret.facts.history.get().waiting).collect();
        for reason in Reason::WAITS {
            let count = waits.iter().filter(|wait| **wait == reason).count();
            WAITING.with_label_values(&[reason.to_string()]).set(count as i64);
        }
    }

    fn decide(&self, secret: &Secret, lookup: Lookup<'_>) -> Verdict {
        let Context { settings, client, .. } = &*self.context;
        let settings =
            token::Settings { ca: self.context.ca_digest(), grace_period: settings.grace_period };
        token::decide(&secret.facts.secret, &self.evidence(secret), lookup, &settings, client.now())
    }

    fn evidence(&self, secret: &Secret) -> Evidence {
        let Context { client, caches, .. } = &*self.context;
        let (history, signed) = (secret.facts.history.get(), secret.facts.signed.as_ref());
        let key_id = signed.and_then(|signed| signed.key_id.as_deref());
        Evidence {
            ending: history.ending(client.link().epoch()),
            born_with: history.born_with.clone(),
            signature: signed.map_or_default(|signed| caches.verifier.signature(signed)),
            signed_by_current_key: key_id.is_some()
                && key_id == self.context.keyring.state.borrow().key_id(),
        }
    }

    fn judge_cached(&self, secret: &Secret) -> (Verdict, Option<Arc<Account>>) {
        let accounts = &self.context.caches.accounts;
        let account = self.context.caches.account_of(&secret.facts);
        let lookup = Lookup::Cached(account.as_ref().map(|account| &account.facts.0));
        match self.decide(secret, lookup) {
            Verdict::Update(_) if !accounts.is_watching() => (Verdict::Verify, account),
            verdict => (verdict, account),
        }
    }

    async fn judge(&self, secret: &Secret) -> Result<(Verdict, Option<Arc<Account>>), Error> {
        match (self.judge_cached(secret), &secret.facts.account) {
            ((Verdict::Verify, _), Some(key)) => {
                let live = self.context.client.get(api::ACCOUNTS, key).await?;
                let account = live.map(|stored| Arc::new(Account::of(&stored)));
                if let Some(account) = &account {
                    // It did not arrive stale after all: the cache of accounts was behind.
                    secret.facts.history.lock().born_with.take_if(|uid| *uid == account.uid);
                }
                let lookup = Lookup::Live(account.as_ref().map(|account| &account.facts.0));
                Ok((self.decide(secret, lookup), account))
            }
            (judged, _) => Ok(judged),
        }
    }

    async fn attempt(&self, secret: &Secret, stored: Option<Stored>) -> Result<Step, Error> {
        let epoch = self.context.client.link().epoch();
        let (verdict, account) = self.judge(secret).await?;
        let step = match (verdict, &account) {
            (Verdict::Update(update), Some(account)) => {
                self.update(secret, stored.as_ref(), account, update, epoch).await?
            }
            (Verdict::Wait { reason, deadline }, _) => self.wait(secret, reason, deadline),
            (Verdict::Delete(reason), _) => return self.delete(secret, reason, epoch).await,
            _ => Step::Finished(Next::Done),
        };
        let Step::Finished(next) = step else { return Ok(step) };
        let (facts, account) = (&secret.facts.secret, account.as_ref().map(|it| &it.facts.0));
        let can_note = !facts.account_name_invalid && !facts.terminating;
        match token::restored_from(facts, &self.evidence(secret), account) {
            Some(earlier) if can_note && facts.restored_from.as_deref() != Some(earlier) => {
                self.note_restore(secret, stored, earlier, next).await
            }
            _ => Ok(step),
        }
    }

    /// Writes on a Secret that must wait that it was restored, for whichever process comes next.
    /// It then goes on waiting until `next`.
    async fn note_restore(
        &self,
        secret: &Secret,
        stored: Option<Stored>,
        earlier: &Uid,
        next: Next,
    ) -> Result<Step, Error> {
        let (writer, action) = (&self.context.writer, Action::NoteRestore);
        let Some(mut noted) = stored else { return Ok(Step::ReadLive) };
        if let Some(pause) = writer.fights.pause(action, &secret.key, &secret.uid) {
            return Ok(Step::Finished(Next::After(pause)));
        }
        let note = format!("{}/{earlier}", secret.uid);
        noted.metadata.annotate(api::RESTORED_ANNOTATION, Some(&note));
        let outcome = writer.replace(action, api::SECRETS, secret, &noted).await?;
        Ok(if outcome == Outcome::Stale { Step::ReadLive } else { Step::Finished(next) })
    }

    async fn update(
        &self,
        secret: &Secret,
        stored: Option<&Stored>,
        account: &Account,
        update: Update,
        epoch: Epoch,
    ) -> Result<Step, Error> {
        let Context { writer, settings, .. } = &*self.context;
        let signer = self.context.keyring.state.borrow().clone();
        let key = match signer {
            _ if !update.token || settings.dry_run => None,
            SigningState::Ready(key) => Some(key),
            SigningState::Held(reason) => return Ok(self.wait(secret, reason, None)),
            // Every Secret is reconsidered when that changes.
            SigningState::Unchecked => return Ok(Step::Finished(Next::Done)),
        };
        let action = if update.token { Action::IssueToken } else { Action::UpdateSecret };
        if let Some(pause) = writer.fights.pause(action, &secret.key, &secret.uid) {
            return Ok(Step::Finished(Next::After(pause)));
        }
        let Some(mut stored) = stored.cloned() else { return Ok(Step::ReadLive) };
        if update.token && secret.facts.secret.grant().is_some() {
            stored.release(self.context.client.now().date_naive());
        }
        let [secret_uid, account_uid] = [&secret.uid, &account.uid].map(Uid::to_string);
        let claims = LegacyClaims {
            namespace: secret.key.namespace(),
            secret: secret.key.name(),
            secret_uid: &secret_uid,
            account: account.key.name(),
            account_uid: &account_uid,
        };
        let token = match key {
            Some(key) => Some(self.context.keyring.issue(&key, &claims).await?),
            None => None,
        };
        let ca = self.context.ca.in_use();
        let Some(edited) = edit::apply(stored, update, &claims, token.as_ref(), ca.as_deref())
        else {
            return Ok(self.wait(secret, Reason::TooLarge, None));
        };
        self.context.still_in(epoch)?;
        let Outcome::Done(version) = writer.replace(action, api::SECRETS, secret, &edited).await?
        else {
            return Ok(Step::ReadLive);
        };
        if let Some(occasion) = update.occasion {
            let note = notes::renewed(occasion, &secret.facts.secret, account.key.name());
            self.context.report(secret, Activity::Renew, occasion, note);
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
            self.context.report(secret, Activity::Fill, reason, note);
        }
        let remaining = |end: Time| (end - self.context.client.now()).to_std().unwrap_or_default();
        Step::Finished(deadline.map(remaining).map_or(Next::Done, Next::After))
    }

    async fn delete(&self, secret: &Secret, reason: Reason, epoch: Epoch) -> Result<Step, Error> {
        let Context { writer, caches, .. } = &*self.context;
        let is_leaving =
            caches.namespace_of(&secret.key).is_some_and(|namespace| !namespace.active);
        let reason = if is_leaving { Reason::NamespaceDeleted } else { reason };
        let action = Action::DeleteToken(reason);
        if let Some(pause) = writer.fights.pause(action, &secret.key, &secret.uid) {
            return Ok(Step::Finished(Next::After(pause)));
        }
        self.context.still_in(epoch)?;
        if writer.delete_token(secret, reason).await? == Outcome::Stale {
            return Ok(Step::ReadLive);
        }
        if let Some(note) = notes::deleted(reason, &secret.facts.secret, account_name(secret)) {
            self.context.report(secret, Activity::Delete, reason, note);
        }
        Ok(Step::Written)
    }
}

impl Reconciler for Tokens {
    /// Secrets are decided one by one, so work starts while their list is still arriving.
    async fn ready(&self) {
        self.context.caches.accounts.synced().await;
        self.context.ca.decided().await;
    }

    fn keys(&self) -> Vec<Key> {
        self.context.caches.secrets.snapshot().iter().map(|secret| secret.key.clone()).collect()
    }

    fn is_due(&self, key: &Key) -> bool {
        let secret = self.context.caches.secrets.get(key);
        secret.is_some_and(|secret| self.judge_cached(&secret).0 != Verdict::Leave)
    }

    fn read_ahead(&self) -> Option<&dyn AnyReadAhead> {
        Some(&*self.ahead)
    }

    /// As for a new CA. A fill must not wait for the first list to end.
    fn would_read(&self, key: &Key) -> bool {
        let secret =
            self.context.caches.secrets.get(key).filter(|secret| secret.facts.secret.has_token());
        secret.is_some_and(|secret| matches!(self.judge_cached(&secret).0, Verdict::Update(_)))
    }

    fn size(&self, key: &Key) -> u32 {
        let caches = &self.context.caches;
        let account = caches.secrets.get(key).and_then(|secret| caches.account_of(&secret.facts));
        caches.secrets.size(key) + account.map_or(0, |account| account.size)
    }

    /// A standby reports no waits, and finds them afresh if it leads again.
    fn stopped(&self) {
        for secret in self.context.caches.secrets.snapshot() {
            secret.facts.history.lock_if_any().into_iter().for_each(|mut it| it.waiting = None);
        }
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let secrets = &worker.context.caches.secrets;
        let Some(cached) = secrets.get(&key).filter(|cached| !cached.is_outdated()) else {
            return Ok(Next::Done);
        };
        let attempt = async |secret: &Secret, stored| worker.attempt(secret, stored).await;
        worker.context.attempt_on(&cached, &worker.ahead, attempt).await
    }
}

fn account_name(secret: &Secret) -> &str {
    secret.facts.account.as_ref().map_or("", Key::name)
}
