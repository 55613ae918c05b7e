//! Every place where a Pod, or a workload's template for one, can name a Secret.

use std::collections::HashMap;

use parking_lot::Mutex;
use sa_runtime::{Collection, Error, Key, client::Client, object::Text};
use serde::Deserialize;

/// For each Secret, the first few objects that name it, as `Kind/name`.
pub(crate) type References = HashMap<Key, Vec<String>>;

const MOST_HOLDERS: usize = 10;

/// All or nothing: a partial reading would make a token in use look unused.
pub(crate) async fn references(
    client: &Client,
    lists: &[Collection],
    wanted: impl Fn(&Key) -> bool,
) -> Result<References, Error> {
    let found = Mutex::new(References::new());
    let note = |kind: &str, holder: &Metadata<'_>, secret: &str| {
        let secret = Key::new(&holder.namespace, secret);
        if wanted(&secret) {
            let (mut found, holder) = (found.lock(), format!("{kind}/{}", &*holder.name));
            let holders = found.entry(secret).or_default();
            if let Err(at) = holders.binary_search(&holder) {
                holders.insert(at, holder);
                holders.truncate(MOST_HOLDERS);
            }
        }
    };
    let read = |list: &'_ Collection| {
        let (list, note) = (list.clone(), &note);
        async move {
            client
                .list(&list, |json| {
                    visit_secrets(json, |holder, secret| note(list.resource.kind, holder, secret))
                })
                .await
        }
    };
    sa_runtime::for_each(lists, read, drop).await?;
    Ok(found.into_inner())
}

fn visit_secrets(json: &str, mut each: impl FnMut(&Metadata<'_>, &str)) -> Result<(), Error> {
    let holder: Holder<'_> = serde_json::from_str(json)?;
    let mut spec = &holder.spec;
    while let Some(inner) = spec.template.as_ref().or(spec.job_template.as_ref()) {
        spec = &inner.spec;
    }
    let containers = [&spec.init_containers, &spec.containers, &spec.ephemeral_containers];
    let references = (spec.image_pull_secrets.iter().flatten())
        .chain(containers.into_iter().flatten().flatten().flat_map(Container::references))
        .chain(spec.volumes.iter().flatten().flat_map(Volume::references));
    for name in references.filter_map(|reference| reference.name.as_ref()) {
        each(&holder.metadata, name);
    }
    Ok(())
}

/// Declares a struct of optional, borrowed fields. The API server writes `null` for some lists.
macro_rules! wire {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),+ })+) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
        struct $name<'a> { $($(#[$attribute])* $field: $type),+ }
    )+};
}

wire! {
    Holder { metadata: Metadata<'a>, spec: Spec<'a> }
    Metadata { namespace: Text<'a>, name: Text<'a> }
    Template { spec: Spec<'a> }
    Spec {
        template: Option<Box<Template<'a>>>,
        job_template: Option<Box<Template<'a>>>,
        image_pull_secrets: Option<Vec<Reference<'a>>>,
        init_containers: Option<Vec<Container<'a>>>,
        containers: Option<Vec<Container<'a>>>,
        ephemeral_containers: Option<Vec<Container<'a>>>,
        volumes: Option<Vec<Volume<'a>>>
    }
    Reference { #[serde(alias = "secretName")] name: Option<Text<'a>> }
    Source {
        #[serde(alias = "secretKeyRef", alias = "nodePublishSecretRef", alias = "secret")]
        secret_ref: Option<Reference<'a>>
    }
    Container { env_from: Option<Vec<Source<'a>>>, env: Option<Vec<Variable<'a>>> }
    Variable { value_from: Option<Source<'a>> }
    Projection { sources: Option<Vec<Source<'a>>> }
    Volume {
        secret: Option<Reference<'a>>,
        azure_file: Option<Reference<'a>>,
        projected: Option<Projection<'a>>,
        // A volume has exactly one source.
        #[serde(
            alias = "cephfs", alias = "cinder", alias = "flexVolume", alias = "iscsi",
            alias = "rbd", alias = "scaleIO", alias = "storageos"
        )]
        csi: Option<Source<'a>>
    }
}

impl<'a> Container<'a> {
    fn references(&self) -> impl Iterator<Item = &Reference<'a>> {
        let variables = self.env.iter().flatten().flat_map(|variable| &variable.value_from);
        self.env_from.iter().flatten().chain(variables).flat_map(|source| &source.secret_ref)
    }
}

impl<'a> Volume<'a> {
    fn references(&self) -> impl Iterator<Item = &Reference<'a>> {
        let projected = self.projected.iter().flat_map(|projection| &projection.sources).flatten();
        let sources = projected.chain(&self.csi).flat_map(|source| &source.secret_ref);
        self.secret.iter().chain(&self.azure_file).chain(sources)
    }
}
