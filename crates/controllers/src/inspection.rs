//! Judges one token that someone holds, legacy or bound, without using it.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use sa_jwt::{Bound, BoundClaims, Claims, Jws, Payload};
use sa_policy::{
    Reason,
    health::{self, Anchor, BoundToken, Found, Signature},
};
use sa_runtime::{
    Error, Key, Resource,
    client::Client,
    object::{Facts, Meta},
};

use crate::{
    api,
    facts::{AccountFacts, SecretFacts},
    verifier::{Signed, Verifier},
};

pub struct Inspection {
    pub state: Reason,
    pub signature: Signature,
    /// The account first. Empty without a cluster.
    pub objects: Vec<(Resource, Presence)>,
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
pub fn bound_object(claims: &BoundClaims) -> Option<(Resource, &Bound)> {
    let bindings = &claims.bindings;
    let candidates = [
        (api::PODS, &bindings.pod),
        (api::SECRETS, &bindings.secret),
        (api::NODES, &bindings.node),
    ];
    candidates.into_iter().find_map(|(resource, bound)| Some((resource, bound.as_ref()?)))
}

/// Without a cluster, only the signature and the times are judged.
pub async fn inspect(
    token: &str,
    jws: &Jws<'_>,
    verifier: &Verifier,
    cluster: Option<&Client>,
) -> Result<Inspection, Error> {
    let signed = verifier.note(token.as_bytes(), Some(jws), true);
    let mut reader = Reader { cluster, objects: Vec::new(), gaps: Vec::new() };
    let judge: Box<dyn Fn(Signature) -> Reason> = match jws.payload() {
        Payload::Legacy(claims) => reader.legacy(claims, signed.clone()).await?,
        Payload::Bound(claims) => reader.bound(&claims).await,
        Payload::Other | Payload::Malformed => Box::new(|_| Reason::Malformed),
    };
    // The token may be another cluster's, so this one is shown it only once it has the very objects
    // that the token names. The answer covers hidden keys, and issuers.
    if let Some(client) = cluster
        && judge(Signature::Valid) == Reason::Valid
        && verifier.signature(&signed).rejection().is_none()
    {
        let asked = Verifier::default();
        asked.ask(client, token, &signed).await?;
        if let Some(answer) =
            Some(asked.signature(&signed)).filter(|answer| *answer != Signature::Unknown)
        {
            return Ok(reader.finish(judge(answer), answer, verifier));
        }
    }
    let signature = verifier.signature(&signed);
    Ok(reader.finish(judge(signature), signature, verifier))
}

struct Reader<'a> {
    cluster: Option<&'a Client>,
    objects: Vec<(Resource, Presence)>,
    gaps: Vec<String>,
}

impl Reader<'_> {
    async fn legacy(
        &mut self,
        claims: Claims,
        signed: Signed,
    ) -> Result<Box<dyn Fn(Signature) -> Reason>, Error> {
        if self.cluster.is_none() {
            return Ok(Box::new(health::of_signature));
        }
        let account = self
            .read(api::ACCOUNTS, &claims.namespace, &claims.account, Some(&claims.account_uid))
            .await;
        let account = account.map(|(stored, _)| AccountFacts::read(&stored)).transpose()?;
        let home = self.read(api::SECRETS, &claims.namespace, &claims.secret, None).await;
        let home = home.map(|(stored, _)| SecretFacts::read(&stored)).transpose()?;
        Ok(Box::new(move |signature| {
            let home = home.as_ref().map(|home| home.facts.as_home_of(Some(&signed)));
            health::of_legacy(
                &claims.account_uid.as_str().into(),
                signature,
                home,
                account.as_ref().map(|account| &account.facts.0),
            )
        }))
    }

    async fn bound(&mut self, claims: &BoundClaims) -> Box<dyn Fn(Signature) -> Reason> {
        let (namespace, time) =
            (&claims.bindings.namespace, |seconds| DateTime::from_timestamp(seconds, 0));
        let account = self.anchor(api::ACCOUNTS, namespace, &claims.bindings.serviceaccount).await;
        let object = match bound_object(claims) {
            Some((api::NODES, node)) => Some(self.anchor(api::NODES, "", node).await),
            Some((resource, object)) => Some(self.anchor(resource, namespace, object).await),
            None => None,
        };
        if let Some(claim) = claims.bindings.unknown() {
            self.gaps.push(format!(
                "cannot tell whether the token's {claim:?} claim still holds: this version does not know it"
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

    async fn anchor(
        &mut self,
        resource: Resource,
        namespace: &str,
        bound: &Bound,
    ) -> Found<Anchor> {
        match self.cluster {
            None => Found::Is(Anchor { same_uid: true, deleted: None }),
            Some(_) => self
                .read(resource, namespace, &bound.name, Some(&bound.uid))
                .await
                .map(|(_, anchor)| anchor),
        }
    }

    async fn read(
        &mut self,
        resource: Resource,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Found<(Bytes, Anchor)> {
        let read = async {
            let key = Key::addressable(namespace, name)
                .filter(|_| namespace.is_empty() == (resource == api::NODES));
            let (Some(client), Some(key)) = (self.cluster, key) else { return Ok(None) };
            let Some(stored) = client.get(resource, &key).await? else { return Ok(None) };
            let meta = Meta::of(&stored)?;
            let anchor = Anchor {
                same_uid: uid.is_none_or(|uid| *uid == *meta.uid),
                deleted: meta.deleted(),
            };
            Ok::<_, Error>(Some((stored, anchor)))
        };
        let found = read.await.map_or_else(
            |error| {
                self.gaps
                    .push(format!("cannot tell whether the {} exists: {error}", resource.kind));
                Found::Unknown
            },
            Found::from,
        );
        let presence = match &found {
            Found::Is((_, Anchor { same_uid: false, .. })) => Presence::Replaced,
            Found::Is((_, Anchor { deleted: Some(_), .. })) => Presence::Terminating,
            Found::Is(_) => Presence::Exists,
            Found::Missing => Presence::Missing,
            Found::Unknown => Presence::Unknown,
        };
        self.objects.push((resource, presence));
        found
    }

    fn finish(mut self, state: Reason, signature: Signature, verifier: &Verifier) -> Inspection {
        if signature == Signature::Unknown && state == Reason::Unverified {
            let cause = if verifier.keys_refused() {
                "reading /openid/v1/jwks is forbidden; get the role \
                 system:service-account-issuer-discovery, or give --jwks"
            } else {
                "no published key has its id, and it may be a hidden one"
            };
            self.gaps.push(format!("cannot tell whether the signature is valid: {cause}"));
        }
        Inspection { state, signature, objects: self.objects, gaps: self.gaps }
    }
}
