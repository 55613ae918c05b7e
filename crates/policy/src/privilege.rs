//! How much harm an RBAC rule can do, by one table of powers.

use Level::{Critical, High, Low};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// No more than any account has.
    #[default]
    None,
    Low,
    /// It can take over a namespace, or write across the cluster.
    High,
    /// It can take over the cluster.
    Critical,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Low => "low",
            High => "high",
            Critical => "critical",
        }
    }
}

/// A name, verbs, an API group, resources, whether a RoleBinding can grant it, and the most that it
/// counts for when `resourceNames` limit it.
struct Power(&'static str, &'static str, &'static str, &'static str, bool, Level);

const RBAC: &str = "rbac.authorization.k8s.io";
const CERTIFICATES: &str = "certificates.k8s.io";
const CHANGE: &str = "create update patch";

#[rustfmt::skip]
const POWERS: [Power; 15] = [
    Power("wildcard", "*", "*", "*", true, High),
    Power("bind", "bind", RBAC, "roles clusterroles", true, High),
    Power("escalate", "escalate", RBAC, "roles clusterroles", true, Critical),
    Power("impersonate", "impersonate", "", "users groups", false, High),
    Power("impersonate", "impersonate", "", "serviceaccounts", true, High),
    // The reply to the last two holds the Secrets.
    Power("read-secrets", "get list watch patch deletecollection", "", "secrets", true, Low),
    Power("create-tokens", "create", "", "serviceaccounts/token", true, High),
    Power("run-pods", CHANGE, "", "pods pods/ephemeralcontainers replicationcontrollers", true, High),
    Power("run-pods", "get create", "", "pods/exec pods/attach", true, High),
    Power("run-pods", CHANGE, "apps", "deployments replicasets statefulsets daemonsets", true, High),
    Power("run-pods", CHANGE, "batch", "jobs cronjobs", true, High),
    Power("node-proxy", "get create", "", "nodes/proxy", false, Critical),
    Power("approve-certificates", "update patch", CERTIFICATES, "certificatesigningrequests/approval", false, Critical),
    Power("approve-certificates", "approve", CERTIFICATES, "signers", false, Low),
    Power("webhooks", CHANGE, "admissionregistration.k8s.io", "mutatingwebhookconfigurations validatingwebhookconfigurations", false, Critical),
];

/// Roles, users, groups and signers to which being limited is no limit.
const ALMIGHTY: [&str; 6] = [
    "cluster-admin",
    "system:masters",
    "kubeadm:cluster-admins",
    "system:kube-controller-manager",
    "kubernetes.io/kube-apiserver-client",
    "kubernetes.io/*",
];

/// Its accounts run the control plane, so whoever holds it holds the cluster.
const SYSTEM_NAMESPACE: &str = "kube-system";

#[derive(Clone, Copy, Debug)]
pub struct Rule<'a> {
    pub verbs: &'a [String],
    pub groups: &'a [String],
    pub resources: &'a [String],
    pub names: &'a [String],
}

/// What a role holds, whoever binds it.
#[derive(Clone, Debug, Default)]
pub struct Role {
    has_rules: bool,
    writes: bool,
    /// For each power, the most that it counts for.
    limits: [Level; POWERS.len()],
}

impl<'a> FromIterator<Rule<'a>> for Role {
    fn from_iter<I: IntoIterator<Item = Rule<'a>>>(rules: I) -> Self {
        let mut role = Self::default();
        for rule in rules {
            (role.has_rules, role.writes) = (true, role.writes || rule.writes());
            for (limit, power) in role.limits.iter_mut().zip(&POWERS) {
                *limit = rule.limit(power).max(*limit);
            }
        }
        role
    }
}

impl Role {
    /// Its level when it is bound in `namespace`, or across the cluster, and the powers behind that.
    pub fn judge(&self, namespace: Option<&str>) -> (Level, Vec<&'static str>) {
        let reach =
            if namespace.is_none_or(|name| name == SYSTEM_NAMESPACE) { Critical } else { High };
        let mut held = Vec::new();
        for (limit, &Power(name, _, _, _, is_namespaced, _)) in self.limits.iter().zip(&POWERS) {
            if *limit > Low && (is_namespaced || namespace.is_none()) {
                held.push((name, reach.min(*limit)));
            }
        }
        held.extend((self.writes && namespace.is_none()).then_some(("write-cluster-wide", High)));
        let least = if self.has_rules { Low } else { Level::None };
        let level = held.iter().map(|(_, level)| *level).max().unwrap_or(least);
        let mut names = Vec::from_iter(held.into_iter().map(|(name, _)| name));
        names.dedup();
        (level, names)
    }
}

impl Rule<'_> {
    fn limit(&self, &Power(_, verbs, group, resources, _, if_named): &Power) -> Level {
        let mut requests =
            verbs.split(' ').flat_map(|verb| resources.split(' ').map(move |it| (verb, it)));
        if !has(self.groups, group) || !requests.any(|(verb, resource)| self.allows(verb, resource))
        {
            Level::None
        } else if self.names.is_empty() || self.names.iter().any(|name| ALMIGHTY.contains(&&**name))
        {
            Critical
        } else {
            if_named
        }
    }

    fn allows(&self, verb: &str, resource: &str) -> bool {
        let subresource = resource.split_once('/').map(|(_, subresource)| subresource);
        let on_any_kind =
            |listed: &String| subresource.is_some() && listed.strip_prefix("*/") == subresource;
        // The request that creates an object carries no name.
        let can_match = self.names.is_empty() || verb != "create" || subresource.is_some();
        can_match
            && has(self.verbs, verb)
            && (has(self.resources, resource) || self.resources.iter().any(on_any_kind))
    }

    /// Reviews store nothing, and Events steer nothing.
    fn writes(&self) -> bool {
        let verbs = ["create", "update", "patch", "delete", "deletecollection"];
        let matters = |resource: &String| !resource.ends_with("reviews") && resource != "events";
        self.names.is_empty()
            && verbs.iter().any(|verb| has(self.verbs, verb))
            && self.resources.iter().any(matters)
    }
}

fn has(listed: &[String], wanted: &str) -> bool {
    listed.iter().any(|item| item == wanted || item == "*")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Across the cluster, in kube-system, and in another namespace.
    fn levels(rule: [&str; 4]) -> [Level; 3] {
        let [verbs, group, resources, names] = rule;
        let list = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        let (verbs, groups, resources, names) =
            (list(verbs), [group.into()], list(resources), list(names));
        let role = Role::from_iter([Rule {
            verbs: &verbs,
            groups: &groups,
            resources: &resources,
            names: &names,
        }]);
        [None, Some("kube-system"), Some("shop")].map(|namespace| role.judge(namespace).0)
    }

    #[test]
    fn a_level_follows_from_the_power_the_reach_and_the_names() {
        let cases = [
            (["*", "*", "*", ""], [Critical, Critical, High]),
            (["list", "", "secrets", ""], [Critical, Critical, High]),
            (["get", "", "secrets", "mine"], [Low; 3]),
            (["get", "apps", "secrets", ""], [Low; 3]),
            (["get", "", "*/proxy", ""], [Critical, Low, Low]),
            (["create", "", "pods", "mine"], [Low; 3]),
            (["patch", "apps", "deployments", "mine"], [High; 3]),
            (["impersonate", "", "groups", "system:masters"], [Critical, Low, Low]),
            (["impersonate", "", "groups", "readers"], [High, Low, Low]),
            (["delete", "", "configmaps", ""], [High, Low, Low]),
            (["create", "*", "tokenreviews events", ""], [Low; 3]),
        ];
        cases
            .into_iter()
            .for_each(|(rule, expected)| assert_eq!(levels(rule), expected, "{rule:?}"));
        assert_eq!(Role::default().judge(None), (Level::None, vec![]));
    }
}
