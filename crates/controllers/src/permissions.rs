//! What the enabled controllers need to be allowed. A test holds the chart's RBAC to this list.

use std::fmt;

use sa_runtime::{
    Error, Key, Resource,
    client::{Client, Method, Request},
    lease::LEASES,
};
use serde_json::{Value, json};

use crate::{Controller, Settings, api};

const ACCESS_REVIEWS: Resource =
    Resource::new("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");

pub struct Permission {
    verb: &'static str,
    /// `None` for the JWKS, which is no resource.
    resource: Option<Resource>,
    /// An empty part stands for any.
    scope: Key,
    /// Without one that is optional, the controllers work but can explain or check less.
    pub optional: bool,
}

pub fn needed(settings: &Settings, lease: Option<&Key>) -> Vec<Permission> {
    use Controller::*;
    let (any, root_ca, tracking) =
        (Key::new("", ""), Key::new("", api::ROOT_CA), api::tracking_key());
    let (anyone, in_lease) = (&Controller::ALL[..], lease.cloned().unwrap_or(any.clone()));
    let mut table: Vec<(&[Controller], Resource, Key, &[&str])> = vec![
        (&[DefaultAccounts, RootCa], api::NAMESPACES, any.clone(), &["list", "watch"]),
        (&[DefaultAccounts, Tokens, Cleaner], api::ACCOUNTS, any.clone(), &["list", "watch"]),
        (&[DefaultAccounts], api::ACCOUNTS, any.clone(), &["create"]),
        (&[Tokens], api::ACCOUNTS, any.clone(), &["get", "update"]),
        (&[Tokens], api::TOKEN_REVIEWS, any.clone(), &["create"]),
        (
            &[Tokens, Cleaner],
            api::SECRETS,
            any.clone(),
            &["get", "list", "watch", "update", "delete"],
        ),
        (&[RootCa], api::CONFIG_MAPS, root_ca, &["get", "list", "watch", "update"]),
        (&[RootCa], api::CONFIG_MAPS, any.clone(), &["create"]),
        (&[Tracking, Cleaner], api::CONFIG_MAPS, tracking.clone(), &["get"]),
        (&[Tracking], api::CONFIG_MAPS, tracking.clone(), &["list", "watch", "update"]),
        (&[Tracking], api::CONFIG_MAPS, tracking.sibling(""), &["create"]),
        (&[Tokens, Cleaner, RootCa], api::EVENTS, any.clone(), &["create"]),
    ];
    table.extend(
        api::POD_SPEC_HOLDERS.map(|holder| (&[Cleaner][..], holder, any.clone(), &["list"][..])),
    );
    if lease.is_some() {
        table.push((anyone, LEASES, in_lease.sibling(""), &["create"]));
        table.push((anyone, LEASES, in_lease, &["get", "list", "watch", "update"]));
    }
    let mut needed = Vec::new();
    for (_, resource, scope, verbs) in
        table.into_iter().filter(|(users, ..)| settings.controllers.has_any(users))
    {
        let optional = [api::EVENTS, api::TOKEN_REVIEWS].contains(&resource);
        let verbs = verbs
            .iter()
            .filter(|verb| !settings.dry_run || ["get", "list", "watch"].contains(verb));
        needed.extend(verbs.map(|verb| Permission {
            verb,
            resource: Some(resource),
            scope: scope.clone(),
            optional,
        }));
    }
    if settings.controllers.has(Tokens) {
        needed.push(Permission { verb: "get", resource: None, scope: any, optional: true });
    }
    needed
}

impl Permission {
    pub async fn is_granted(&self, client: &Client) -> Result<bool, Error> {
        let Self { verb, scope, .. } = self;
        let spec = match self.resource {
            None => json!({ "nonResourceAttributes": { "verb": verb, "path": api::JWKS_PATH } }),
            Some(resource) => json!({ "resourceAttributes": {
                "verb": verb,
                "group": resource.group(),
                "resource": resource.plural,
                "namespace": scope.namespace(),
                "name": scope.name(),
            } }),
        };
        let reply = client
            .call(Request::json(Method::POST, ACCESS_REVIEWS.path(""), &json!({ "spec": spec }))?)
            .await?;
        Ok(serde_json::from_slice::<Value>(&reply)?["status"]["allowed"] == true)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            self.verb,
            self.resource.map_or(api::JWKS_PATH, |resource| resource.plural)
        )?;
        let group = self.resource.map_or("", |resource| resource.group());
        let parts = [(".", group), ("/", self.scope.name()), (" in ", self.scope.namespace())];
        parts
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
            .try_for_each(|(joint, part)| write!(f, "{joint}{part}"))
    }
}
