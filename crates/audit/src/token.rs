//! Judges one token that someone holds, legacy or bound, without using it.

use chrono::{DateTime, Utc};
use sa_cluster::{AccountFacts, SecretFacts, Signed, Verifier, api, terms};
use sa_jwt::{Bound, BoundClaims, Claims, Jws, Payload};
use sa_policy::{
    Reason, Terms,
    health::{self, Anchor, BoundToken, Found, Signature},
};
use sa_runtime::{Client, Error, Facts, Key, Kind, MetaOnly, Slim};

pub struct Judgement {
    pub state: Reason,
    pub signature: Signature,
    /// The account first. Empty without a cluster.
    pub objects: Vec<(Kind, Presence)>,
    /// Those of the Secret that it names.
    pub terms: Terms,
    /// What could not be found out, and why.
    pub gaps: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Exists,
    Terminating,
    Replaced,
    Missing,
    Unknown,
}

/// The object whose deletion ends a bound token. A Pod's token names its Node only for information.
pub fn bound_object(claims: &BoundClaims) -> Option<(Kind, &Bound)> {
    let bindings = &claims.bindings;
    let candidates = [
        (api::PODS, &bindings.pod),
        (api::SECRETS, &bindings.secret),
        (api::NODES, &bindings.node),
    ];
    candidates.into_iter().find_map(|(kind, bound)| Some((kind, bound.as_ref()?)))
}

/// Without a cluster, only the signature and the times are judged.
pub async fn judge(
    token: &str,
    jws: &Jws<'_>,
    verifier: &Verifier,
    cluster: Option<&Client>,
) -> Result<Judgement, Error> {
    let signed = verifier.note(token.as_bytes(), Some(jws), true);
    let mut reader =
        Reader { cluster, objects: Vec::new(), terms: Terms::default(), gaps: Vec::new() };
    let verdict: Box<dyn Fn(Signature) -> Reason> = match jws.payload() {
        Payload::Legacy(claims) => reader.legacy(claims, signed.clone()).await,
        Payload::Bound(claims) => reader.bound(&claims).await,
        Payload::Other | Payload::Malformed => Box::new(|_| Reason::Malformed),
    };
    // The token may be another cluster's, so this one is shown it only once it has the very objects
    // that the token names. The answer covers hidden keys, and issuers.
    if let Some(client) = cluster
        && verdict(Signature::Valid) == Reason::Valid
        && verifier.signature(&signed).rejection().is_none()
    {
        let asked = Verifier::default();
        asked.ask(client, token, &signed).await?;
        if let Some(answer) =
            Some(asked.signature(&signed)).filter(|answer| *answer != Signature::Unknown)
        {
            return Ok(reader.finish(verdict(answer), answer, verifier));
        }
    }
    let signature = verifier.signature(&signed);
    Ok(reader.finish(verdict(signature), signature, verifier))
}

struct Reader<'a> {
    cluster: Option<&'a Client>,
    objects: Vec<(Kind, Presence)>,
    terms: Terms,
    gaps: Vec<String>,
}

impl Reader<'_> {
    async fn legacy(&mut self, claims: Claims, signed: Signed) -> Box<dyn Fn(Signature) -> Reason> {
        if self.cluster.is_none() {
            return Box::new(health::of_signature);
        }
        let Claims { namespace, account, account_uid, secret, .. } = claims;
        let account = self.read(api::ACCOUNTS, &namespace, &account, Some(&account_uid)).await;
        let account = account.map(|(stored, _)| AccountFacts::of(&stored));
        let named = self.read(api::SECRETS, &namespace, &secret, None).await;
        let named = named.map(|(stored, _)| SecretFacts::of(&stored));
        Box::new(move |signature| {
            let named = named.as_ref().map(|named| named.as_named_by(Some(&signed)));
            let account = account.as_ref().map(|account| &account.0);
            health::of_legacy(&account_uid.as_str().into(), signature, named, account)
        })
    }

    async fn bound(&mut self, claims: &BoundClaims) -> Box<dyn Fn(Signature) -> Reason> {
        let (namespace, time) =
            (&claims.bindings.namespace, |seconds| DateTime::from_timestamp(seconds, 0));
        let account = self.anchor(api::ACCOUNTS, namespace, &claims.bindings.serviceaccount).await;
        let object = match bound_object(claims) {
            Some((api::NODES, node)) => Some(self.anchor(api::NODES, "", node).await),
            Some((kind, object)) => Some(self.anchor(kind, namespace, object).await),
            None => None,
        };
        if let Some(claim) = claims.bindings.unknown() {
            self.gaps.push(format!(
                "cannot tell whether the token's {claim:?} claim still holds: this version does \
                 not know it"
            ));
        }
        let unknown = claims.bindings.unknown().map(|_| Found::Unknown);
        let token = BoundToken {
            not_before: claims.nbf.and_then(time),
            expires: claims.exp.and_then(time),
            account,
            objects: [object, unknown],
        };
        let now = self.cluster.map_or_else(Utc::now, Client::now);
        Box::new(move |signature| health::of_bound(&token, signature, now))
    }

    async fn anchor(&mut self, kind: Kind, namespace: &str, bound: &Bound) -> Found<Anchor> {
        if self.cluster.is_none() {
            return Found::Is(Anchor { same_uid: true, deleted: None });
        }
        self.read::<MetaOnly>(kind, namespace, &bound.name, Some(&bound.uid)).await.map(|it| it.1)
    }

    async fn read<T: Slim>(
        &mut self,
        kind: Kind,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Found<(T, Anchor)> {
        let read = async {
            let key = Key::addressable(namespace, name)
                .filter(|_| namespace.is_empty() == (kind == api::NODES));
            let (Some(client), Some(key)) = (self.cluster, key) else { return Ok(None) };
            let Some(stored) = client.get::<T>(kind, &key).await? else { return Ok(None) };
            let meta = stored.metadata();
            let (same_uid, deleted) = (uid.is_none_or(|uid| uid == meta.uid()), meta.deleted());
            Ok::<_, Error>(Some((stored, Anchor { same_uid, deleted })))
        };
        let gap = |error| format!("cannot tell whether the {} exists: {error}", kind.name);
        let found = read.await.map_err(|error| self.gaps.push(gap(error)));
        let found = found.map_or(Found::Unknown, Found::from);
        let presence = match &found {
            Found::Is((_, Anchor { same_uid: false, .. })) => Presence::Replaced,
            Found::Is((_, Anchor { deleted: Some(_), .. })) => Presence::Terminating,
            Found::Is(_) => Presence::Exists,
            Found::Missing => Presence::Missing,
            Found::Unknown => Presence::Unknown,
        };
        if let Found::Is((stored, Anchor { same_uid: true, .. })) = &found
            && kind == api::SECRETS
        {
            self.terms = *terms::read(stored.metadata()).unwrap_or_default();
        }
        self.objects.push((kind, presence));
        found
    }

    fn finish(mut self, state: Reason, signature: Signature, verifier: &Verifier) -> Judgement {
        if signature == Signature::Unknown && state == Reason::Unverified {
            let cause = if verifier.keys_refused() {
                "reading /openid/v1/jwks is forbidden; get the role \
                 system:service-account-issuer-discovery, or give --jwks"
            } else {
                "no published key has its id, and it may be a hidden one"
            };
            self.gaps.push(format!("cannot tell whether the signature is valid: {cause}"));
        }
        Judgement { state, signature, objects: self.objects, terms: self.terms, gaps: self.gaps }
    }
}
