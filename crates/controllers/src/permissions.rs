//! What the enabled controllers need to be allowed. A test holds the chart's RBAC to this list.

use std::fmt;

use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview,
};
use kube::Api;
use sa_cluster::api;
use sa_runtime::{Client, Error, Key, Kind, LEASES};

use crate::Settings;

/// Verbs with spaces between them, and what they are for. An empty namespace or name stands for any.
pub(crate) enum Rule {
    All(&'static str, Kind),
    Only(&'static str, Kind, &'static str, &'static str),
    Each(&'static str, &'static [Kind]),
    ReadJwks,
}

#[derive(PartialEq)]
pub struct Permission {
    verb: &'static str,
    /// `None` for the JWKS, which is no resource.
    kind: Option<Kind>,
    scope: Key,
}

pub fn needed(settings: &Settings, lease: Option<&Key>) -> Vec<Permission> {
    let rules = settings.controllers.0.iter().flat_map(|controller| controller.permissions);
    let anywhere = |verbs, kind| (verbs, kind, Key::new("", ""));
    let rules = rules.flat_map(|rule| match *rule {
        Rule::All(verbs, kind) => vec![anywhere(verbs, Some(kind))],
        Rule::Only(verbs, kind, namespace, name) => {
            vec![(verbs, Some(kind), Key::new(namespace, name))]
        }
        Rule::Each(verbs, kinds) => kinds.iter().map(|kind| anywhere(verbs, Some(*kind))).collect(),
        Rule::ReadJwks => vec![anywhere("get", None)],
    });
    let election = lease.into_iter().flat_map(|lease| {
        [
            ("create", Some(LEASES), lease.sibling("")),
            ("get list watch update", Some(LEASES), lease.clone()),
        ]
    });
    let is_used = |verb: &&str| !settings.dry_run || ["get", "list", "watch"].contains(verb);
    let mut needed = Vec::new();
    for (verbs, kind, scope) in rules.chain(election) {
        for verb in verbs.split(' ').filter(is_used) {
            let permission = Permission { verb, kind, scope: scope.clone() };
            if !needed.contains(&permission) {
                needed.push(permission);
            }
        }
    }
    needed
}

impl Permission {
    /// Without such a one, the controllers explain or check less, or only annotated Secrets wait.
    pub fn is_optional(&self) -> bool {
        self.kind.is_none_or(|kind| {
            [api::EVENTS, api::TOKEN_REVIEWS, api::TOKEN_REQUESTS].contains(&kind)
        })
    }

    pub async fn is_granted(&self, client: &Client) -> Result<bool, Error> {
        let (mut review, some) =
            (SelfSubjectAccessReview::default(), |text: &str| Some(text.into()));
        review.spec.resource_attributes = self.kind.map(|kind| ResourceAttributes {
            verb: some(self.verb),
            group: some(kind.group),
            resource: kind.plural.split('/').next().map(Into::into),
            subresource: kind.plural.split('/').nth(1).map(Into::into),
            namespace: some(self.scope.namespace()),
            name: some(self.scope.name()),
            ..ResourceAttributes::default()
        });
        let jwks = NonResourceAttributes { verb: some(self.verb), path: some(api::JWKS_PATH) };
        review.spec.non_resource_attributes = self.kind.is_none().then_some(jwks);
        let reply = Api::all(client.kube()).create(&Default::default(), &review).await?;
        Ok(reply.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plural, group) =
            self.kind.map_or((api::JWKS_PATH, ""), |kind| (kind.plural, kind.group));
        write!(f, "{} {plural}", self.verb)?;
        let parts = [(".", group), ("/", self.scope.name()), (" in ", self.scope.namespace())];
        let mut given = parts.iter().filter(|(_, part)| !part.is_empty());
        given.try_for_each(|(joint, part)| write!(f, "{joint}{part}"))
    }
}
