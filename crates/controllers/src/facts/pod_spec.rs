//! Every place where a Pod, or a workload's template for one, can name a Secret.

use std::collections::HashMap;

use parking_lot::Mutex;
use sa_runtime::{Collection, Error, Key, client::Client, object::Meta, protobuf::values_at};

/// For each Secret, the first few objects that name it, as `Kind/name`.
pub(crate) type References = HashMap<Key, Vec<String>>;

const MOST_HOLDERS: usize = 10;

/// Field numbers. A struct that JSON inlines is a step of its own here.
type Path = &'static [u32];

const IMAGE_PULL_SECRETS: Path = &[15, 1];
const CONTAINERS: [Path; 3] = [
    &[2],     // containers
    &[20],    // initContainers
    &[34, 1], // ephemeralContainers
];
const IN_CONTAINER: [Path; 2] = [
    &[7, 3, 4, 1, 1], // env.valueFrom.secretKeyRef.name
    &[19, 3, 1, 1],   // envFrom.secretRef.name
];
const VOLUME_SOURCES: Path = &[1, 2];
const IN_VOLUME_SOURCE: [Path; 11] = [
    &[6, 1],           // secret.secretName
    &[8, 10, 1],       // iscsi.secretRef.name
    &[11, 7, 1],       // rbd.secretRef.name
    &[12, 3, 1],       // flexVolume.secretRef.name
    &[13, 4, 1],       // cinder.secretRef.name
    &[14, 5, 1],       // cephfs.secretRef.name
    &[18, 1],          // azureFile.secretName
    &[25, 3, 1],       // scaleIO.secretRef.name
    &[26, 1, 1, 1, 1], // projected.sources.secret.name
    &[27, 5, 1],       // storageos.secretRef.name
    &[28, 5, 1],       // csi.nodePublishSecretRef.name
];

/// All or nothing: a partial reading would make a token in use look unused.
pub(crate) async fn references(
    client: &Client,
    lists: &[Collection],
    wanted: impl Fn(&Key) -> bool,
) -> Result<References, Error> {
    let found = Mutex::new(References::new());
    let note = |kind: &str, holder: &Meta, secret: &str| {
        let secret = Key::new(&holder.namespace, secret);
        if wanted(&secret) {
            let (mut found, holder) = (found.lock(), format!("{kind}/{}", holder.name));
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
                .list(&list, |object| {
                    let (kind, holder) = (list.resource.kind, Meta::of(object)?);
                    for name in secret_names(object, kind)? {
                        note(kind, &holder, &String::from_utf8_lossy(name));
                    }
                    Ok(())
                })
                .await
        }
    };
    sa_runtime::for_each(lists, read, drop).await?;
    Ok(found.into_inner())
}

fn secret_names<'a>(object: &'a [u8], kind: &str) -> Result<Vec<&'a [u8]>, Error> {
    let specs = values_at(object, pod_spec_path(kind)?)?;
    let (containers, volumes) = (follow(&specs, &CONTAINERS)?, follow(&specs, &[VOLUME_SOURCES])?);
    Ok([
        follow(&specs, &[IMAGE_PULL_SECRETS])?,
        follow(&containers, &IN_CONTAINER)?,
        follow(&volumes, &IN_VOLUME_SOURCE)?,
    ]
    .concat())
}

/// The values at each of the paths in each of the messages.
fn follow<'a>(messages: &[&'a [u8]], paths: &[Path]) -> Result<Vec<&'a [u8]>, Error> {
    let mut values = Vec::new();
    for message in messages {
        for path in paths {
            values.extend(values_at(message, path)?);
        }
    }
    Ok(values)
}

fn pod_spec_path(kind: &str) -> Result<Path, Error> {
    Ok(match kind {
        "Pod" => &[2],
        // spec.template.spec
        "Deployment" | "StatefulSet" => &[2, 3, 2],
        "DaemonSet" => &[2, 2, 2],
        "Job" => &[2, 6, 2],
        // spec.jobTemplate.spec.template.spec
        "CronJob" => &[2, 5, 2, 6, 2],
        _ => return Err(Error::Other(format!("a {kind} holds no Pod spec"))),
    })
}
