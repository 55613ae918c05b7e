//! Whether kube-controller-manager appears to run the controllers that we replace. It does not say,
//! so this reads its Pods' flags, or failing that, looks at who wrote the newest root CA.

use sa_controllers::{Controller, Selection, Settings, api};
use sa_runtime::{Error, client::Client, object::Meta, protobuf::values_at};

use super::{Finding, Status};

const STOCK: &str = "kube-controller-manager";
const FIX: &str = "running both is safe; to finish, switch them off as docs/install.md describes";

pub(super) async fn check(client: &Client, settings: &Settings) -> Result<Finding, Error> {
    if settings.dry_run {
        return Ok(Status::Skipped.because("a dry run replaces nothing"));
    }
    let mut pods = Vec::new();
    let selection =
        api::PODS.all().within("kube-system").with_labels(&format!("component={STOCK}"));
    let listed =
        client.list(&selection, |pod| command_line(pod).map(|words| pods.push(words))).await;
    if listed.is_err() || pods.is_empty() {
        return by_newest_root_ca(client).await;
    }
    let overlap = Controller::ALL
        .into_iter()
        .filter(|ours| settings.controllers.has(*ours) && pods.iter().any(|pod| runs(pod, *ours)));
    Ok(match Vec::from_iter(overlap.map(Controller::name)).join(", ") {
        none if none.is_empty() => Status::Pass.because(format!("{STOCK}'s flags switch them off")),
        names => Status::Warn.because(format!("{STOCK} still runs {names}")).fix(FIX),
    })
}

/// That of a Pod's first container.
fn command_line(pod: &[u8]) -> Result<Vec<String>, Error> {
    const SPEC_CONTAINERS: &[u32] = &[2, 2];
    const COMMAND: &[u32] = &[3];
    const ARGS: &[u32] = &[4];
    let container = values_at(pod, SPEC_CONTAINERS)?.first().copied().unwrap_or_default();
    let words = [values_at(container, COMMAND)?, values_at(container, ARGS)?].concat();
    Ok(words.into_iter().map(|word| String::from_utf8_lossy(word).into()).collect())
}

fn runs(command_line: &[String], controller: Controller) -> bool {
    let words = Vec::from_iter(command_line.iter().flat_map(|word| word.split(['=', ' '])));
    let values = |flag| {
        Vec::from_iter(words.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1]))
            .join(",")
    };
    match (controller, values("--controllers")) {
        // Newer releases appear to start this one whenever they have a key, whatever the list says.
        (Controller::Tokens, _) => !values("--service-account-private-key-file").is_empty(),
        (_, list) => Selection::of_stock(if list.is_empty() { "*" } else { &list }).has(controller),
    }
}

async fn by_newest_root_ca(client: &Client) -> Result<Finding, Error> {
    let mut newest = None;
    let keep = |stored: &[u8]| {
        let meta = Meta::of(stored)?;
        let by_stock = sa_controllers::ca_writer(stored).is_some_and(|writer| writer == STOCK);
        newest = newest.take().max(Some((meta.created(), !by_stock, meta.key())));
        Ok(())
    };
    client.list(&api::root_cas(), keep).await?;
    Ok(match newest {
        None => Status::Pass.because("nothing has published a root CA, so they appear to be off"),
        Some((_, true, key)) => Status::Pass.because(format!("{STOCK} did not write the newest root CA, {key}")),
        Some((_, false, key)) => Status::Warn
            .because(format!("{STOCK} wrote the newest root CA, {key}, so they may be on; a new namespace would tell"))
            .fix(FIX),
    })
}
