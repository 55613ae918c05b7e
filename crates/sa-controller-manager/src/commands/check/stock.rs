//! Whether kube-controller-manager appears to run the controllers that we replace. It does not say,
//! so this reads its Pods' flags, or failing that, looks at who wrote the newest root CA.

use chrono::TimeDelta;
use sa_cluster::{CaOwnership, api, pod_spec::Workload};
use sa_controllers::{CLEANER, Descriptor, Selection, Settings, TOKENS};
use sa_runtime::{Client, Error};

use super::{Finding, Status};
use crate::flags::{delta, go};

const STOCK: &str = "kube-controller-manager";
const FIX: &str = "running both is safe; to finish, switch them off as docs/install.md describes";

const PERIOD_FLAG: &str = "--legacy-service-account-token-clean-up-period";

/// The command line of each of its Pods that we may read.
pub(super) struct Stock(Vec<Vec<String>>);

impl Stock {
    pub async fn find(client: &Client) -> Self {
        let mut pods = Vec::new();
        let selection =
            api::PODS.all().within("kube-system").with_labels(Some(&format!("component={STOCK}")));
        let listed = client.list(&selection, |pod| pods.push(command_line(pod))).await;
        Self(if listed.is_ok() { pods } else { Vec::new() })
    }

    pub async fn controllers(
        &self,
        client: &Client,
        settings: &Settings,
    ) -> Result<Finding, Error> {
        let Self(pods) = self;
        let mut lists = pods.iter().map(|pod| values(pod, "--controllers").join(","));
        if let Some(list) = lists.find(|list| lacks_star(list)) {
            return Ok(Status::Fail
                .because(format!(
                    "{STOCK} has --controllers={list}, so all its other controllers are off"
                ))
                .fix("begin that list with *"));
        } else if settings.dry_run {
            return Ok(Status::Skipped.because("a dry run replaces nothing"));
        } else if pods.is_empty() && !settings.controllers.0.iter().any(|it| it.upstream) {
            return Ok(Status::Skipped.because("these flags replace none of them"));
        } else if pods.is_empty() {
            return by_newest_root_ca(client).await;
        }
        let ours = &settings.controllers;
        let on_both =
            Selection::matching(|it| ours.has(it) && pods.iter().any(|pod| runs(pod, it)));
        let on_neither = Selection::matching(|it| {
            it.upstream && !ours.has(it) && !pods.iter().all(|pod| runs(pod, it))
        });
        Ok(if !on_neither.0.is_empty() {
            Status::Warn
                .because(format!("neither {STOCK} nor these flags run {on_neither}"))
                .fix("switch each on in one of the two")
        } else if !on_both.0.is_empty() {
            Status::Warn.because(format!("{STOCK} still runs {on_both}")).fix(FIX)
        } else {
            Status::Pass.because(format!("{STOCK}'s flags switch them off"))
        })
    }

    pub fn clean_up_period(&self, settings: &Settings) -> Finding {
        let ours = settings.clean_up_period;
        let mut theirs = self.0.iter().map(|pod| values(pod, PERIOD_FLAG).pop().unwrap_or("8760h"));
        let differs = |text: &&str| go::duration(text).map(delta) != Ok(ours);
        if !settings.controllers.has(&CLEANER) {
            Status::Skipped.because("the cleaner is off")
        } else if ours < TimeDelta::days(1) {
            Status::Warn
                .because(
                    "it is under a day, and use is recorded by the day, so tokens in use may be \
                     invalidated",
                )
                .fix(format!("raise {PERIOD_FLAG}; a year is 8760h"))
        } else if let Some(theirs) = theirs.find(differs) {
            Status::Warn
                .because(format!("ours is {}h, and {STOCK}'s is {theirs}", ours.num_hours()))
                .fix(format!("give both the same {PERIOD_FLAG}"))
        } else {
            Status::Pass
                .because(format!("tokens are invalidated after {} days unused", ours.num_days()))
        }
    }
}

/// A list that names the namespace controller was written out in full on purpose.
fn lacks_star(list: &str) -> bool {
    let is_deliberate = |item| ["*", "namespace", "namespace-controller"].contains(&item);
    !list.is_empty() && !list.split(',').any(is_deliberate)
}

fn values<'a>(command_line: &'a [String], flag: &str) -> Vec<&'a str> {
    let words = command_line.iter().flat_map(|word| word.split(['=', ' ', '\n']));
    let words = Vec::from_iter(words.map(|word| word.trim_matches(['"', '\''])));
    words.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1]).collect()
}

/// That of a Pod's first container.
fn command_line(pod: Workload) -> Vec<String> {
    let first = pod.spec.containers.into_iter().flatten().next().unwrap_or_default();
    [first.command, first.args].concat()
}

fn runs(command_line: &[String], controller: &Descriptor) -> bool {
    let values = |flag| values(command_line, flag).join(",");
    // Releases after 1.34 start this one whenever they have a key, whatever the list says.
    if controller.name == TOKENS.name {
        return !values("--service-account-private-key-file").is_empty();
    }
    let list = values("--controllers");
    controller.upstream && (list.is_empty() || controller.is_chosen_by(&list))
}

async fn by_newest_root_ca(client: &Client) -> Result<Finding, Error> {
    let mut newest = None;
    let keep = |CaOwnership { metadata, managers }| {
        let by_stock = managers.iter().any(|manager| manager == STOCK);
        newest = newest.take().max(Some((metadata.created(), !by_stock, metadata.key())));
    };
    client.list(&api::root_cas(), keep).await?;
    Ok(match newest {
        None => Status::Pass.because("nothing has published a root CA, so they appear to be off"),
        Some((_, true, key)) => {
            Status::Pass.because(format!("{STOCK} did not write the newest root CA, {key}"))
        }
        Some((_, false, key)) => Status::Warn
            .because(format!(
                "{STOCK} wrote the newest root CA, {key}, so they may be on; a new namespace \
                 would tell"
            ))
            .fix(FIX),
    })
}
