//! Counts the tokens, and reports those that look healthy and are not. It never changes a Secret.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::FutureExt;
use sa_policy::{
    Lifespan, Reason, Time, Token, cleanup,
    health::{self, Found, Signature},
};
use sa_runtime::{AnyCache, Error, Key, Next, Object, Seen};
use tokio::time::{Instant, sleep};

use crate::{
    Activity, AnyWorker, Caches, Context, RENEWAL, Reconciler, Setup, TrackedSecret, Worker,
    metrics::{LIFESPANS, TOKENS},
    reconcilers::tokens::Tokens,
};

const KEY_REFRESH: Duration = Duration::from_secs(15);
/// A hidden key can come or go with no change to the JWKS.
const ANSWER_LIFETIME: Duration = Duration::from_secs(3600);

type Secret = Object<TrackedSecret>;

struct Inventory {
    context: Arc<Context>,
    /// Some repairs wait for a signature to be checked.
    tokens: Option<Arc<Worker<Tokens>>>,
}

pub(crate) fn start(setup: &mut Setup, tokens: Option<Arc<Worker<Tokens>>>) {
    let context = setup.context.clone();
    let worker = setup.add("token_inventory", 2, Inventory { context: context.clone(), tokens });
    worker.watch(&context.caches.secrets, |it| Some(it.key.clone())).watch_new_accounts();
    setup.tasks.push(async move { worker.follow_keys().await }.boxed_local());
    sa_runtime::metrics::before_scrape(move || {
        TOKENS.reset();
        LIFESPANS.reset();
        // A standby asks the server nothing, so its figures would differ.
        if context.authority.is_held() {
            export(&context.caches, context.client.server_now());
        }
    });
}

impl Worker<Inventory> {
    async fn follow_keys(&self) -> ! {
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
                self.tokens.iter().for_each(|tokens| tokens.resync());
            }
        }
    }
}

impl Inventory {
    fn needs_probe(&self, secret: &Secret) -> bool {
        let Caches { verifier, .. } = &self.context.caches;
        let Some(signed) = secret.facts.signed.as_ref().filter(|_| secret.facts.is_verifiable())
        else {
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
        let Context { caches, client, settings, .. } = &*self.context;
        let facts = &secret.facts.secret;
        if facts.renews() && !settings.controllers.has(&RENEWAL) {
            return Some(Reason::NotRenewed);
        } else if facts.is_left_to_renewal() {
            return None;
        }
        let finding = match (&facts.token, state(caches, secret, client.server_now())) {
            (Token::Renewed(_), _) => return None,
            (Token::Foreign(_) | Token::OtherKind, _) => Reason::ForeignToken,
            (_, Reason::AccountMissing | Reason::AccountTerminating | Reason::Revoked) => {
                return None;
            }
            (_, state) if state.is_dead() => state,
            _ => return None,
        };
        (!self.tokens.iter().any(|tokens| tokens.is_due(&secret.key))).then_some(finding)
    }
}

impl Reconciler for Inventory {
    async fn ready(&self) {
        self.context.caches.accounts.synced().await;
    }

    fn is_due(&self, key: &Key) -> bool {
        self.context.caches.secrets.get(key).is_some_and(|secret| {
            let finding = self.finding(&secret);
            self.needs_probe(&secret) || finding != secret.facts.history.get().finding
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
            worker.tokens.iter().for_each(|tokens| tokens.consider(key.clone(), Seen::Watched));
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
fn state(caches: &Caches, secret: &Secret, now: Time) -> Reason {
    let (facts, signed) = (&secret.facts, secret.facts.signed.as_ref());
    let (named, account) = facts.named_by_token(&secret.key).unzip();
    let named = named.and_then(|key| caches.secrets.get(&key));
    let account = account.and_then(|key| caches.accounts.get(&key));
    health::of_secret(
        &facts.secret,
        signed.map_or_default(|signed| caches.verifier.signature(signed)),
        Found::from(named.as_ref()).map(|named| named.facts.as_named_by(signed)),
        Found::from(account.as_ref()).map(|account| &account.facts.0),
        now,
    )
}

fn export(caches: &Caches, now: Time) {
    let secrets = caches.secrets.snapshot();
    for lifespan in Lifespan::ALL {
        let having =
            secrets.iter().filter(|secret| secret.facts.secret.lifespan() == Some(lifespan));
        LIFESPANS.with_label_values(&[lifespan.name()]).set(having.count() as i64);
    }
    let mut counts: HashMap<_, i64> = HashMap::new();
    for secret in &secrets {
        let account = caches.account_of(&secret.facts);
        let (facts, account) = (&secret.facts, account.as_ref().map(|found| &found.facts.0));
        let auto = cleanup::is_auto_generated(secret.key.name(), &facts.secret, account);
        let trusted = |signed| caches.verifier.trusted_key_id(signed).unwrap_or("unknown");
        let key_id = facts.signed.as_ref().map_or("none", trusted);
        let origin = if auto { "auto" } else { "manual" };
        *counts.entry((origin, state(caches, secret, now), key_id)).or_default() += 1;
    }
    for ((origin, state, key_id), count) in counts {
        TOKENS.with_label_values(&[origin, &state.to_string(), key_id]).set(count);
    }
}

fn note(secret: &Secret, reason: Reason) -> String {
    let cause = match (&secret.facts.secret.token, reason) {
        (_, Reason::NotRenewed) => {
            return format!(
                "This Secret has a lifetime, but {} is off. Switch it on, or remove the \
                 annotation.",
                RENEWAL.name
            );
        }
        (Token::Foreign(claims), _) => {
            let (identity, named) =
                (claims.username(), format!("{}/{}", claims.namespace, claims.secret));
            return format!(
                "This token was issued for {identity:?} and Secret {named:?}, and carries that \
                 identity whatever this Secret's annotations say. Create this Secret again \
                 without its data."
            );
        }
        (Token::OtherKind, _) => {
            return "This token was not issued for a Secret. Create the Secret again without its \
                    data."
                .into();
        }
        (_, Reason::Malformed) => "it is not a ServiceAccount token",
        (_, Reason::KeyUntrusted) => "the API server does not trust the key that signed it",
        (_, Reason::AccountReplaced) => "it was issued to an earlier ServiceAccount of that name",
        _ => "no key that the API server trusts verifies its signature",
    };
    let (namespace, name) = (secret.key.namespace(), secret.key.name());
    format!(
        "This token does not work: {cause}. Replace it with `sa-controller-manager reissue -n \
         {namespace} {name}`."
    )
}
