//! Every place where a Pod, or a workload's template for one, can name a Secret.

use std::collections::HashMap;

use parking_lot::Mutex;
use sa_runtime::{Client, Collection, Error, Key, Meta};
use serde::Deserialize;

/// For each Secret, the first few objects that name it, as `Kind/name`.
pub type Holders = HashMap<Key, Vec<String>>;

const MOST_HOLDERS: usize = 10;

/// A Pod, or any kind that holds a template for one.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    metadata: Meta,
    pub spec: Spec,
}

sa_runtime::slim!(Workload);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(alias = "jobTemplate")]
    template: Option<Box<Template>>,
    pub containers: Option<Vec<Container>>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    image_pull_secrets: Vec<Named>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: Spec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub command: Vec<String>,
    pub args: Vec<String>,
    env: Vec<Source>,
    env_from: Vec<Source>,
}

/// A volume has one source.
#[derive(Clone, Deserialize)]
struct Volume {
    #[serde(
        alias = "projected",
        alias = "azureFile",
        alias = "csi",
        alias = "cephfs",
        alias = "cinder"
    )]
    #[serde(
        alias = "flexVolume",
        alias = "iscsi",
        alias = "rbd",
        alias = "scaleIO",
        alias = "storageos"
    )]
    secret: Option<Source>,
}

/// Of a volume or a variable.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    secret_name: Option<String>,
    #[serde(alias = "secret", alias = "secretKeyRef", alias = "nodePublishSecretRef")]
    secret_ref: Option<Named>,
    value_from: Option<Box<Source>>,
    sources: Option<Vec<Source>>,
}

#[derive(Clone, Deserialize)]
struct Named {
    name: Option<String>,
}

/// All or nothing: a partial reading would make a token in use look unused.
pub async fn holders(
    client: &Client,
    lists: &[Collection],
    wanted: impl Fn(&Key) -> bool,
) -> Result<Holders, Error> {
    let found = Mutex::new(Holders::new());
    let note = |kind: &str, Workload { metadata, spec }| {
        let (key, mut found) = (metadata.key(), found.lock());
        let secrets = spec.secret_names().into_iter().map(|name| key.sibling(&name));
        for secret in secrets.filter(&wanted) {
            let (holders, holder) =
                (found.entry(secret).or_default(), format!("{kind}/{}", key.name()));
            if let Err(at) = holders.binary_search(&holder) {
                holders.insert(at, holder);
                holders.truncate(MOST_HOLDERS);
            }
        }
    };
    let read = async |list: &Collection| client.list(list, |it| note(list.kind.name, it)).await;
    sa_runtime::for_each(lists, read, drop).await?;
    Ok(found.into_inner())
}

impl Spec {
    fn secret_names(self) -> Vec<String> {
        let mut names =
            self.template.map(|template| template.spec.secret_names()).unwrap_or_default();
        names.extend(self.image_pull_secrets.into_iter().flat_map(|secret| secret.name));
        let containers =
            [self.containers.unwrap_or_default(), self.init_containers, self.ephemeral_containers];
        let variables =
            containers.into_iter().flatten().flat_map(|it| [it.env, it.env_from]).flatten();
        let mut sources =
            Vec::from_iter(variables.chain(self.volumes.into_iter().flat_map(|it| it.secret)));
        while let Some(source) = sources.pop() {
            names.extend(source.secret_name.or(source.secret_ref.and_then(|secret| secret.name)));
            sources.extend(
                source.sources.into_iter().flatten().chain(source.value_from.map(|it| *it)),
            );
        }
        names
    }
}
