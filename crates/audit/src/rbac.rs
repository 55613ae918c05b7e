//! What RBAC lets each ServiceAccount do. Other authorizers are not seen.
//!
//! An aggregated ClusterRole counts for the rules that have been copied into it, as it does for the
//! API server.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use k8s_openapi::api::rbac::v1::{self, PolicyRule, RoleRef, Subject};
use sa_policy::privilege::{Level, Role, Rule};
use sa_runtime::{Client, Error, Key, Kind, Meta, Slim};
use serde::{Deserialize, Serialize};

const ROLES: [Kind; 2] = [Kind::of::<v1::ClusterRole>(), Kind::of::<v1::Role>()];
const BINDINGS: [Kind; 2] = [Kind::of::<v1::ClusterRoleBinding>(), Kind::of::<v1::RoleBinding>()];
const MOST_BINDINGS: usize = 10;
const EVERYONE: [&str; 2] = ["system:authenticated", "system:serviceaccounts"];

#[derive(Clone, Debug, Default)]
pub struct Privilege {
    /// By the bindings that could be read.
    pub at_least: Level,
    pub is_known: bool,
    /// The strongest first.
    pub via: Vec<Arc<Via>>,
}

impl Privilege {
    pub fn level(&self) -> Option<Level> {
        self.is_known.then_some(self.at_least)
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Via {
    #[serde(skip)]
    level: Reverse<Level>,
    pub binding: String,
    pub role: String,
    pub rules: Vec<&'static str>,
}

#[derive(Clone, Deserialize)]
struct StoredRole {
    metadata: Meta,
    rules: Option<Vec<PolicyRule>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredBinding {
    metadata: Meta,
    role_ref: RoleRef,
    subjects: Option<Vec<Subject>>,
}

sa_runtime::slim!(StoredRole);
sa_runtime::slim!(StoredBinding);

#[derive(Default)]
pub(crate) struct Rbac {
    users: HashMap<String, Vec<Arc<Via>>>,
    groups: HashMap<String, Vec<Arc<Via>>>,
    /// The first list that failed.
    pub failure: Option<Error>,
}

impl Rbac {
    /// A binding in any namespace can name an account of `home`, so all are read if that is allowed.
    pub async fn read(client: &Client, home: &str) -> Self {
        let (mut rbac, mut roles, mut failure) = (Self::default(), HashMap::new(), None);
        for kind in ROLES {
            let keep = |StoredRole { metadata, rules }| {
                roles.insert(metadata.key(), Role::from_iter(rules.iter().flatten().map(rule)));
            };
            failure = failure.or(list_widely(client, kind, home, keep).await.err());
        }
        for kind in BINDINGS {
            let keep = |binding| rbac.bind(kind, binding, &roles);
            failure = failure.or(list_widely(client, kind, home, keep).await.err());
        }
        Self { failure, ..rbac }
    }

    fn bind(&mut self, kind: Kind, binding: StoredBinding, roles: &HashMap<Key, Role>) {
        let (key, RoleRef { kind: role_kind, name, .. }) =
            (binding.metadata.key(), binding.role_ref);
        let role = if role_kind == "Role" { key.sibling(&name) } else { Key::new("", &name) };
        let namespace = Some(key.namespace()).filter(|namespace| !namespace.is_empty());
        let (level, rules) = roles.get(&role).map_or_default(|role| role.judge(namespace));
        let (binding_name, role) = (format!("{}/{key}", kind.name), format!("{role_kind}/{name}"));
        let via = Arc::new(Via { level: Reverse(level), binding: binding_name, role, rules });
        for Subject { kind, name, namespace, .. } in binding.subjects.into_iter().flatten() {
            let held = match &*kind {
                "Group" if EVERYONE.contains(&&*name) && level <= Level::Low => continue,
                "Group" => self.groups.entry(name),
                "User" => self.users.entry(name),
                _ => {
                    let home =
                        namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(key.namespace());
                    self.users.entry(sa_policy::username(home, &name))
                }
            };
            keep_strongest(held.or_default(), &via);
        }
    }

    pub fn of(&self, account: &Key) -> Privilege {
        let own_group = format!("system:serviceaccounts:{}", account.namespace());
        let groups =
            EVERYONE.into_iter().chain([&*own_group]).filter_map(|group| self.groups.get(group));
        let own = self.users.get(&sa_policy::username(account.namespace(), account.name()));
        let mut via = Vec::new();
        groups.chain(own).flatten().for_each(|binding| keep_strongest(&mut via, binding));
        let at_least = via.first().map_or(Level::None, |strongest| strongest.level.0);
        Privilege { at_least, is_known: self.failure.is_none() || at_least == Level::Critical, via }
    }
}

fn rule(rule: &PolicyRule) -> Rule<'_> {
    let [groups, resources, names] = [&rule.api_groups, &rule.resources, &rule.resource_names]
        .map(|it| it.as_deref().unwrap_or_default());
    Rule { verbs: &rule.verbs, groups, resources, names }
}

fn keep_strongest(kept: &mut Vec<Arc<Via>>, via: &Arc<Via>) {
    if let Err(at) = kept.binary_search(via) {
        kept.insert(at, via.clone());
        kept.truncate(MOST_BINDINGS);
    }
}

/// Lists the whole cluster. If that is forbidden it lists `home` instead, and still fails.
pub(crate) async fn list_widely<T: Slim>(
    client: &Client,
    kind: Kind,
    home: &str,
    mut each: impl FnMut(T),
) -> Result<(), Error> {
    let listed = client.list(&kind.all(), &mut each).await;
    let is_forbidden = listed.as_ref().is_err_and(|error| error.code() == Some(403));
    if is_forbidden && !home.is_empty() && !kind.name.starts_with("Cluster") {
        let _ = client.list(&kind.all().within(home), each).await;
    }
    listed
}
