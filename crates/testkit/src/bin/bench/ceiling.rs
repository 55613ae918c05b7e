//! Ready-made writes, in the form that costs the API server least. How fast it absorbs them bounds
//! every controller.

use std::collections::BTreeMap;

use sa_testkit::{
    ControlPlane, Kind,
    api::{ACCOUNTS, CONFIG_MAPS, SECRETS},
    objects::*,
    wire::{Metadata, Object},
};
use serde_json::Value;

use crate::fixtures::namespace;

/// As many as our token controller has workers.
pub const WRITERS: usize = 48;

/// A path and a body.
type Write = (String, Vec<u8>);

/// A PUT that fills each token Secret, with a token that nobody signed.
pub fn fills(plane: &ControlPlane) -> Vec<Write> {
    let fill = |secret: &Value| {
        let (namespace, mut filled) = (text(&secret["metadata"]["namespace"]), bare(secret));
        filled.metadata.uid = uid(secret).into();
        filled.metadata.resource_version = text(&secret["metadata"]["resourceVersion"]).into();
        filled.metadata.annotations.insert(ACCOUNT_UID.into(), uid(secret).into());
        filled.r#type = text(&secret["type"]).into();
        filled.data = data_of([
            ("token", &"x".repeat(950)),
            ("ca.crt", &plane.authority.pem()),
            ("namespace", namespace),
        ]);
        (SECRETS.path(namespace, name(secret)), filled.into_body())
    };
    plane.api.list(SECRETS, "", ONLY_TOKENS).iter().map(fill).collect()
}

/// A PUT that gives each of the selected Secrets or ConfigMaps a label, and `ca` as its CA.
pub fn updates(plane: &ControlPlane, kind: Kind, query: &str, ca: &str) -> Vec<Write> {
    let update = |object: &Value| {
        let mut updated = bare(object);
        updated.metadata.resource_version = text(&object["metadata"]["resourceVersion"]).into();
        updated.metadata.labels.insert(INVALID_SINCE.into(), days_ago(0));
        updated.data = data_of([("ca.crt", ca)]);
        if kind == SECRETS {
            updated.r#type = text(&object["type"]).into();
            updated
                .data
                .extend(["token", "namespace"].map(|key| (key.into(), data(object, key).into())));
        }
        (kind.path(text(&object["metadata"]["namespace"]), name(object)), updated.into_body())
    };
    plane.api.list(kind, "", query).iter().map(update).collect()
}

/// POSTs of the default account and a copy of `root_ca`, for each of the first `namespaces`.
pub fn namespace_defaults(namespaces: usize, root_ca: &Value) -> Vec<Write> {
    let account = bare(&named("default")).into_body();
    let data = data_of([("ca.crt", text(&root_ca["data"]["ca.crt"]))]);
    let root_ca = Object { data, ..bare(root_ca) }.into_body();
    let both = |namespace: String| {
        [(ACCOUNTS, &account), (CONFIG_MAPS, &root_ca)]
            .map(|(kind, body)| (kind.path(&namespace, ""), body.clone()))
    };
    (0..namespaces).map(namespace).flat_map(both).collect()
}

/// The object's name and annotations alone.
fn bare(object: &Value) -> Object {
    let annotations = object["metadata"]["annotations"].clone();
    let annotations = serde_json::from_value(annotations).unwrap_or_default();
    let metadata = Metadata { name: name(object).into(), annotations, ..Metadata::default() };
    Object { metadata, ..Object::default() }
}

fn data_of<const N: usize>(entries: [(&str, &str); N]) -> BTreeMap<String, Vec<u8>> {
    entries.map(|(key, value)| (key.into(), value.into())).into()
}
