//! Names of objects and the URLs that reach them. All text is escaped on its way into a URL.

use std::{fmt, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(text, ESCAPED)
}

/// `namespace/name`, with an empty namespace for a cluster-scoped object. Keys of one namespace
/// sort together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural }
    }

    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The collection in `namespace`, or across the cluster if that is empty.
    pub fn path(&self, namespace: &str) -> String {
        let Self { api_version, plural, .. } = self;
        let root = if self.group().is_empty() { "api" } else { "apis" };
        match namespace {
            "" => format!("/{root}/{api_version}/{plural}"),
            _ => format!("/{root}/{api_version}/namespaces/{}/{plural}", escape(namespace)),
        }
    }

    pub fn object_path(&self, key: &Key) -> String {
        format!("{}/{}", self.path(key.namespace()), escape(key.name()))
    }

    pub fn all(self) -> Collection {
        Collection { resource: self, namespace: String::new(), selectors: String::new() }
    }

    /// One object, as a collection that can be watched.
    pub fn only(self, key: &Key) -> Collection {
        self.all().within(key.namespace()).with_field("metadata.name", key.name())
    }
}

/// What a list or a watch covers.
#[derive(Clone, Debug)]
pub struct Collection {
    pub resource: Resource,
    namespace: String,
    selectors: String,
}

impl Collection {
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    pub fn with_field(self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.with("fieldSelector", &format!("{field}={value}"))
    }

    /// Takes a label selector as kubectl does. The API server checks its syntax.
    pub fn with_labels(self, selector: &str) -> Self {
        self.with("labelSelector", selector)
    }

    fn with(mut self, parameter: &str, selector: &str) -> Self {
        self.selectors += &format!("&{parameter}={}", escape(selector));
        self
    }

    pub(crate) fn path(&self, query: &str) -> String {
        format!("{}?{query}{}", self.resource.path(&self.namespace), self.selectors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THINGS: Resource = Resource::new("v1", "Thing", "things");

    #[test]
    fn a_name_stays_one_path_segment() {
        let path = THINGS.object_path(&Key::new("n", "a?x=y#é b"));
        assert_eq!(path, "/api/v1/namespaces/n/things/a%3Fx%3Dy%23%C3%A9%20b");
        assert!(
            !["..", "a/b", "a%2F", ""]
                .into_iter()
                .any(|name| Key::addressable("n", name).is_some())
        );
    }

    #[test]
    fn a_selector_value_stays_one_term() {
        let path = THINGS.all().with_field("type", "a,b=c&d").path("limit=1");
        assert_eq!(path, "/api/v1/things?limit=1&fieldSelector=type%3Da%5C%2Cb%5C%3Dc%26d");
    }
}
