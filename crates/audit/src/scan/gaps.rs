//! What a scan could not find out, and the permission that it would take.

use std::collections::BTreeMap;

use sa_runtime::Error;

/// Something that may be impossible to find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Accounts,
    Namespace,
    Signatures,
    NamedObjects,
    Protection,
    Dates,
    Copies,
    Users,
    Privilege,
}

impl Topic {
    /// The question, and the permission that it takes.
    fn describe(self) -> (&'static str, &'static str) {
        const WORKLOADS: &str =
            "list pods, deployments, statefulsets, daemonsets, jobs and cronjobs";
        match self {
            Self::Accounts => ("whether accounts exist", "list serviceaccounts"),
            Self::Namespace => ("whether the namespace exists", "get namespaces"),
            Self::Signatures => ("whether signatures are valid", "create tokenreviews"),
            Self::NamedObjects => ("whether copied tokens work", "get secrets and serviceaccounts"),
            Self::Protection => ("which tokens are protected", WORKLOADS),
            Self::Dates => ("when tokens are due", "get the tracking ConfigMap in kube-system"),
            Self::Copies => {
                ("where tokens are copied", "list secrets and configmaps in all namespaces")
            }
            Self::Users => ("which workloads use tokens", WORKLOADS),
            Self::Privilege => (
                "what tokens may do",
                "list roles, rolebindings, clusterroles and clusterrolebindings",
            ),
        }
    }
}

/// What could not be found out, and why: one line for each topic, however many objects it touches.
#[derive(Default)]
pub struct Gaps(pub BTreeMap<Topic, String>);

impl Gaps {
    pub(super) fn note(&mut self, topic: Topic, error: &Error) {
        let (question, permission) = topic.describe();
        self.0.entry(topic).or_insert_with(|| match error.code() {
            Some(403) => format!(
                "cannot tell {question}: that takes permission to {permission}, which \
                 deploy/auditor.yaml grants"
            ),
            _ => format!("cannot tell {question}: {error}"),
        });
    }

    /// Those that leave a command incomplete, and those that do not. Users and privilege count only
    /// if they are `needed`.
    pub fn split(&self, needed: &[Topic]) -> [Vec<&str>; 2] {
        let counts = |topic: &Topic| {
            !matches!(topic, Topic::Users | Topic::Privilege) || needed.contains(topic)
        };
        [true, false].map(|wanted| {
            self.0
                .iter()
                .filter(|(topic, _)| counts(topic) == wanted)
                .map(|(_, gap)| &**gap)
                .collect()
        })
    }
}
