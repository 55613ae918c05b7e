//! Every place where a Pod, or a workload's template for one, can name a Secret.

use sa_runtime::{Error, object::Text};
use serde::Deserialize;

/// Calls `each` with the namespace and name of every Secret that the object refers to.
pub(crate) fn visit_secrets(json: &str, mut each: impl FnMut(&str, &str)) -> Result<(), Error> {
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
        each(&holder.metadata.namespace, name);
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
    Metadata { namespace: Text<'a> }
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
