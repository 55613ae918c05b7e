//! Finds tokens that look healthy and are not, and reports them. It never changes a Secret.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use sa_policy::{
    Reason, Token, cleanup,
    health::{self, Found, Signature},
};
use sa_runtime::{AnyCache, Change, Error, Key, Next, Seen};
use tokio::time::{Instant, sleep};

use super::{Secret, Tokens};
use crate::{Activity, AnyWorker, Caches, Context, Reconciler, Setup, Worker, metrics::TOKENS};

const KEY_REFRESH: Duration = Duration::from_secs(15);
/// A hidden key can come or go with no change to the JWKS.
const ANSWER_LIFETIME: Duration = Duration::from_secs(3600);

struct Findings {
    context: Arc<Context>,
    /// Some repairs wait for a signature to be checked.
    tokens: Arc<Worker<Tokens>>,
}

pub(super) fn start(setup: &mut Setup, tokens: Arc<Worker<Tokens>>) {
    let context = setup.context.clone();
    let worker = setup.add("token_inventory", 2, Findings { context: context.clone(), tokens });
    let on_account = |worker: &Worker<Findings>, change: &Change<'_, _>| {
        if let Change::Stored { before: None, after, seen } = change {
            let naming = worker.tokens.secrets_naming(&after.key);
            naming.into_iter().for_each(|key| worker.consider(key, *seen));
        }
    };
    worker.watch(&context.caches.secrets, |it| Some(it.key.clone()));
    worker.observe(&context.caches.accounts, on_account);
    setup.tasks.push(async move { worker.follow_keys().await }.boxed_local());
    sa_runtime::metrics::before_scrape(move || {
        TOKENS.reset();
        // A standby asks the server nothing, so its figures would differ.
        if context.authority.is_held() {
            export(&context.caches);
        }
    });
}

impl Worker<Findings> {
    async fn follow_keys(&self) -> Infallible {
        let Context { caches, client, .. } = &*self.context;
        let mut answers_since = Instant::now();
        loop {
            sleep(KEY_REFRESH).await;
            if caches.verifier.refresh(client).await.unwrap_or(false)
                || answers_since.elapsed() > ANSWER_LIFETIME
            {
                caches.verifier.forget_answers();
                answers_since = Instant::now();
                self.resync();
                self.tokens.resync();
            }
        }
    }
}

impl Findings {
    fn needs_probe(&self, secret: &Secret) -> bool {
        let Caches { verifier, .. } = &self.context.caches;
        let Some(signed) = secret.facts.signed.as_ref().filter(|_| secret.facts.is_legacy()) else {
            return false;
        };
        let facts = &secret.facts.secret;
        let replaced = || {
            let account = self.context.caches.account_of(&secret.facts);
            account.zip(facts.issued_to()).is_some_and(|(account, uid)| account.uid != *uid)
        };
        let in_doubt = match verifier.signature(signed) {
            Signature::Unknown => true,
            Signature::KeyTrusted => facts.reissue_requested || replaced(),
            _ => false,
        };
        in_doubt && !verifier.has_answer(signed)
    }

    /// What its owner should be told, unless the token controller is about to deal with it.
    fn finding(&self, secret: &Secret) -> Option<Reason> {
        let finding = match (&secret.facts.secret.token, state(&self.context.caches, secret)) {
            (Token::Foreign(_) | Token::OtherKind, _) => Reason::ForeignToken,
            (_, Reason::AccountMissing | Reason::AccountTerminating | Reason::Revoked) => {
                return None;
            }
            (_, state) if state.is_dead() => state,
            _ => return None,
        };
        (!self.tokens.is_due(&secret.key)).then_some(finding)
    }
}

impl Reconciler for Findings {
    async fn ready(&self) {
        self.context.caches.accounts.synced().await;
    }

    fn is_due(&self, key: &Key) -> bool {
        self.context.caches.secrets.get(key).is_some_and(|secret| {
            let finding = self.finding(&secret);
            self.needs_probe(&secret) || finding != secret.facts.history.lock().finding
        })
    }

    fn size(&self, key: &Key) -> u32 {
        self.context.caches.secrets.size(key)
    }

    async fn reconcile(worker: &Worker<Self>, key: Key) -> Result<Next, Error> {
        let Context { caches, client, .. } = &*worker.context;
        let needs_probe =
            || caches.secrets.get(&key).is_some_and(|secret| worker.needs_probe(&secret));
        if needs_probe()
            && caches.verifier.refusal_pause().is_none()
            && let Some((live, stored)) = worker.context.read_secret(&key).await?
            && let Some(signed) = &live.facts.signed
        {
            caches.verifier.ask(client, &stored.token(), signed).await?;
            worker.tokens.consider(key.clone(), Seen::Watched);
        }
        if let Some(secret) = caches.secrets.get(&key) {
            let finding = worker.finding(&secret);
            let reported = std::mem::replace(&mut secret.facts.history.lock().finding, finding);
            if let Some(reason) = finding.filter(|_| finding != reported) {
                worker.context.report(&secret, Activity::Inspect, reason, note(&secret, reason));
            }
        }
        let pause = caches.verifier.refusal_pause().filter(|_| needs_probe());
        Ok(pause.map_or(Next::Done, Next::After))
    }
}

/// As `audit` would judge it, but on the caches alone.
fn state(caches: &Caches, secret: &Secret) -> Reason {
    let (facts, signed) = (&secret.facts, secret.facts.signed.as_ref());
    let (named, account) = facts.named_by_token(&secret.key).unzip();
    let named = named.and_then(|key| caches.secrets.get(&key));
    let account = account.and_then(|key| caches.accounts.get(&key));
    health::of_secret(
        &facts.secret,
        signed.map(|signed| caches.verifier.signature(signed)).unwrap_or_default(),
        Found::from(named.as_ref()).map(|named| named.facts.as_named_by(signed)),
        Found::from(account.as_ref()).map(|account| &account.facts.0),
    )
}

fn export(caches: &Caches) {
    let secrets = caches.secrets.snapshot();
    let mut counts: HashMap<_, i64> = HashMap::new();
    for secret in &secrets {
        let account = caches.account_of(&secret.facts);
        let (facts, account) = (&secret.facts, account.as_ref().map(|found| &found.facts.0));
        let auto = cleanup::is_auto_generated(secret.key.name(), &facts.secret, account);
        let trusted = |signed| caches.verifier.trusted_key_id(signed).unwrap_or("unknown");
        let key_id = facts.signed.as_ref().map_or("none", trusted);
        let origin = if auto { "auto" } else { "manual" };
        *counts.entry((origin, state(caches, secret), key_id)).or_default() += 1;
    }
    for ((origin, state, key_id), count) in counts {
        TOKENS.with_label_values(&[origin, &state.to_string(), key_id]).set(count);
    }
}

fn note(secret: &Secret, reason: Reason) -> String {
    let cause = match (&secret.facts.secret.token, reason) {
        (Token::Foreign(claims), _) => {
            let (identity, named) = (claims.username(), format!("{}/{}", claims.namespace, claims.secret));
            return format!(
                "This token was issued for {identity:?} and Secret {named:?}, and carries that identity \
                 whatever this Secret's annotations say. Create this Secret again without its data."
            );
        }
        (Token::OtherKind, _) => return "This token was not issued for a Secret. Create the Secret again without its data.".into(),
        (_, Reason::Malformed) => "it is not a ServiceAccount token",
        (_, Reason::KeyUntrusted) => "the API server does not trust the key that signed it",
        (_, Reason::AccountReplaced) => "it was issued to an earlier ServiceAccount of that name",
        _ => "no key that the API server trusts verifies its signature",
    };
    let (namespace, name) = (secret.key.namespace(), secret.key.name());
    format!(
        "This token does not work: {cause}. Replace it with `sa-controller-manager reissue -n {namespace} {name}`."
    )
}
