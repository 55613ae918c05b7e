//! Every place where a Pod, or a workload's template for one, can name a Secret.

use std::collections::{BTreeMap, HashMap, HashSet};

use parking_lot::Mutex;
use sa_runtime::{Client, Collection, Error, Key, Meta};
use serde::Deserialize;

pub type Holders = HashMap<Key, Users>;

const MOST_NAMED: usize = 10;

/// The objects that name one Secret.
#[derive(Clone, Debug, Default)]
pub struct Users {
    pub all: Sample,
    /// Those whose Pods see no change to it until they restart.
    pub frozen: Sample,
}

/// The first few of some names, in order, and how many there are.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub names: Vec<String>,
    pub count: usize,
}

impl Sample {
    pub fn add(&mut self, name: String) {
        self.count += 1;
        self.names.insert(self.names.partition_point(|known| *known < name), name);
        self.names.truncate(MOST_NAMED);
    }

    pub fn merge(&mut self, other: &Self) {
        other.names.iter().for_each(|name| self.add(name.clone()));
        self.count += other.count - other.names.len();
    }
}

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
    volume_mounts: Vec<Mount>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    #[serde(alias = "subPathExpr")]
    sub_path: String,
}

/// A volume has one source.
#[derive(Clone, Deserialize)]
struct Volume {
    #[serde(default)]
    name: String,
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
        for (name, is_frozen) in spec.secret_names() {
            let secret = key.sibling(&name);
            if wanted(&secret) {
                let (users, user) =
                    (found.entry(secret).or_default(), format!("{kind}/{}", key.name()));
                if is_frozen {
                    users.frozen.add(user.clone());
                }
                users.all.add(user);
            }
        }
    };
    let read = async |list: &Collection| client.list(list, |it| note(list.kind.name, it)).await;
    sa_runtime::for_each(lists, read, drop).await?;
    Ok(found.into_inner())
}

impl Spec {
    /// Each with whether a container reads it only as it starts: in a variable, or through `subPath`.
    pub fn secret_names(self) -> BTreeMap<String, bool> {
        let mut names = self.template.map_or_default(|template| template.spec.secret_names());
        let containers =
            [self.containers.unwrap_or_default(), self.init_containers, self.ephemeral_containers];
        let (mut sources, mut by_sub_path) = (Vec::new(), HashSet::new());
        for Container { env, env_from, volume_mounts, .. } in containers.into_iter().flatten() {
            sources.extend(env.into_iter().chain(env_from).map(|source| (source, true)));
            by_sub_path.extend(
                volume_mounts.into_iter().filter(|it| !it.sub_path.is_empty()).map(|it| it.name),
            );
        }
        for Volume { name, secret } in self.volumes {
            sources.extend(secret.map(|source| (source, by_sub_path.contains(&name))));
        }
        for name in self.image_pull_secrets.into_iter().flat_map(|secret| secret.name) {
            names.entry(name).or_default();
        }
        while let Some((source, is_frozen)) = sources.pop() {
            if let Some(name) =
                source.secret_name.or(source.secret_ref.and_then(|secret| secret.name))
            {
                *names.entry(name).or_default() |= is_frozen;
            }
            let inner = source.sources.into_iter().flatten().chain(source.value_from.map(|it| *it));
            sources.extend(inner.map(|source| (source, is_frozen)));
        }
        names
    }
}
