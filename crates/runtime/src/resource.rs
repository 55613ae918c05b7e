//! Names of objects, of kinds and of collections.

use std::fmt;

use arcstr::ArcStr;
use kube::api::ListParams;

/// `namespace/name`, with an empty namespace for a cluster-scoped object. Keys of one namespace
/// sort together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(ArcStr);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }

    /// For names from outside. `None` if the API server would refuse one, or read it as a path.
    pub fn addressable(namespace: &str, name: &str) -> Option<Self> {
        let is_segment = |text: &str| {
            !matches!(text, "." | "..") && text.len() <= 253 && !text.contains(['/', '%'])
        };
        (is_segment(namespace) && is_segment(name) && !name.is_empty())
            .then(|| Self::new(namespace, name))
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}

/// A kind of object as a value, so that one [slim type](crate::slim) can serve several kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self { group: K::GROUP, version: K::VERSION, name: K::KIND, plural: K::URL_PATH_SEGMENT }
    }

    pub fn all(self) -> Collection {
        Collection { kind: self, namespace: String::new(), fields: None, labels: None }
    }

    /// One object, as a collection that can be watched.
    pub fn only(self, key: &Key) -> Collection {
        self.all().within(key.namespace()).with_field("metadata.name", key.name())
    }
}

/// What a list or a watch covers.
#[derive(Clone, Debug)]
pub struct Collection {
    pub kind: Kind,
    /// Empty for all.
    pub(crate) namespace: String,
    pub(crate) fields: Option<String>,
    pub(crate) labels: Option<String>,
}

impl Collection {
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    pub fn with_field(self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Self { fields: Some(format!("{field}={value}")), ..self }
    }

    pub(crate) fn params(&self) -> ListParams {
        let (field_selector, label_selector) = (self.fields.clone(), self.labels.clone());
        ListParams { field_selector, label_selector, ..ListParams::default() }
    }

    /// At most one object, which need not exist. RBAC may allow no other name than ours.
    pub(crate) fn sample(&self) -> Self {
        let name = self.fields.as_deref().and_then(|fields| fields.strip_prefix("metadata.name="));
        let namespace =
            Some(&*self.namespace).filter(|name| !name.is_empty()).unwrap_or("kube-system");
        let namespace = if self.kind.name == "Namespace" { "" } else { namespace };
        self.kind.only(&Key::new(namespace, name.unwrap_or("default")))
    }

    /// Takes a label selector as kubectl does. The API server checks its syntax.
    pub fn with_labels(self, selector: Option<&str>) -> Self {
        Self { labels: selector.map(Into::into), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_path_segment_and_a_selector_value_one_term() {
        assert!(["..", "a/b", "a%2F", ""].iter().all(|name| Key::addressable("n", name).is_none()));
        let selected = crate::lease::LEASES.all().with_field("type", "a,b=c");
        assert_eq!(selected.fields.unwrap(), r"type=a\,b\=c");
    }
}
