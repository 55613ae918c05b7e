//! What must hold of every write that the controllers made, even one that was later repaired.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::operations::*;
use crate::{
    ControlPlane,
    api::{ACCOUNTS, SECRETS},
    audit::Entry,
    objects::*,
};

/// `QUICK_LEASE`'s duration: after it, another replica may lead.
const LEASE: TimeDelta = TimeDelta::seconds(3);
/// A pause can catch a write between the lease check and the socket. It then arrives this soon
/// after the pause ends, and the log cannot show when it was started.
const FLUSH: TimeDelta = TimeDelta::milliseconds(500);

struct Log<'a> {
    entries: Vec<&'a Entry>,
    /// Every stored version of a Secret or account, by UID and resourceVersion.
    versions: HashMap<(String, String), Value>,
}

/// Lists the namespace's writes if the check of one of them panics, since a seed may not repeat it.
struct HistoryOnFailure<'a>(&'a Log<'a>, &'a Entry);

impl Drop for HistoryOnFailure<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let mut writes = Vec::from_iter(self.0.entries.iter().filter(|entry| entry.is_write()));
        writes.sort_by_key(|write| began(write));
        for write in writes.into_iter().filter(|write| write.0["level"] == "RequestResponse") {
            let after = stored(write);
            eprintln!(
                "{} {} {} {} {}: {} from version {}, with {} bytes of token, to {}",
                if std::ptr::eq(*write, self.1) { ">" } else { " " },
                began(write).time(),
                text(&write.0["userAgent"]),
                write.action(),
                write.name(),
                write.code(),
                preconditions(write)["resourceVersion"],
                data(&after, "token").len(),
                after["metadata"],
            );
        }
    }
}

/// What led up to a restore, and what the cluster remembers after it. `rollback` is empty, or has
/// the times of the snapshot and of the restore.
pub(super) fn timelines(entries: Vec<Entry>, rollback: &[DateTime<Utc>]) -> Vec<Vec<Entry>> {
    let [saved, restored] = *rollback else { return vec![entries] };
    let lost = Vec::from_iter(entries.iter().filter(|entry| began(entry) < restored).cloned());
    let mut kept = entries;
    kept.retain(|entry| !(saved..restored).contains(&began(entry)));
    // A cache that is behind can name a version that the restore undid. Such a write cannot apply.
    let undone = &stored_versions(&lost) - &stored_versions(&kept);
    for write in kept.iter_mut().filter(|entry| was_cut_off(entry) && began(entry) >= restored) {
        if undone.contains(&version(preconditions(write))) {
            write.0["responseStatus"]["code"] = 409.into();
        }
    }
    vec![lost, kept]
}

fn stored_versions(entries: &[Entry]) -> HashSet<(String, String)> {
    let applied = entries.iter().filter(|entry| entry.code() < 300);
    let versions = applied.map(|entry| version(&entry.0["responseObject"]["metadata"]));
    versions.filter(|(uid, _)| !uid.is_empty()).collect()
}

pub(super) fn check(entries: &[Entry], namespaces: &[String]) {
    for namespace in namespaces {
        let entries = Vec::from_iter(entries.iter().filter(|entry| {
            entry.namespace() == namespace && (entry.code() < 300 || was_cut_off(entry))
        }));
        let stored = entries.iter().filter(|entry| !was_cut_off(entry)).map(|entry| stored(entry));
        let log = Log {
            versions: stored.map(|object| (version(&object["metadata"]), object)).collect(),
            entries,
        };
        for write in log.entries.iter().filter(|entry| entry.is_ours()) {
            let _history = HistoryOnFailure(&log, write);
            match &*write.action() {
                "delete secrets" => log.check_deletion(write),
                "update secrets" => log.check_secret_update(write),
                "update serviceaccounts" => log.check_account_update(write),
                _ => {}
            }
        }
    }
}

/// Every token is judged by the API server: it works if and only if its account lives.
pub(super) fn check_tokens(plane: &ControlPlane, namespace: &str) {
    for secret in
        plane.api.list(SECRETS, namespace, "").iter().filter(|secret| !is_disabled(secret))
    {
        let (token, account) = (data(secret, "token"), owner(secret));
        let expected = plane
            .api
            .get(ACCOUNTS, namespace, account)
            .map(|_| format!("system:serviceaccount:{namespace}:{account}"));
        if !token.is_empty() {
            let what = format!(
                "{expected:?} as the user of a token for UID {} in {}",
                token_uid(secret),
                secret["metadata"]
            );
            crate::wait::until(&what, || plane.api.identity(&token) == expected);
        }
    }
}

impl Log<'_> {
    /// The version that a write's preconditions name. One that the log lacks was made by the last
    /// update before it that was cut off.
    fn before(&self, write: &Entry) -> &Value {
        let metadata = preconditions(write);
        let number = |metadata: &Value| text(&metadata["resourceVersion"]).parse::<u64>().ok();
        let unconfirmed = || {
            (self.entries.iter().filter(|entry| was_cut_off(entry)))
                .map(|entry| &entry.0["requestObject"])
                .filter(|sent| {
                    sent["metadata"]["uid"] == metadata["uid"]
                        && number(&sent["metadata"]) < number(metadata)
                })
                .max_by_key(|sent| number(&sent["metadata"]))
        };
        self.versions
            .get(&version(metadata))
            .or_else(unconfirmed)
            .unwrap_or_else(|| panic!("a write without preconditions: {}", write.0))
    }

    /// Whether anyone had begun to delete the account with this UID by the end of `write`.
    fn was_deleted(&self, account_uid: &str, write: &Entry) -> bool {
        self.entries.iter().any(|entry| {
            entry.action() == "delete serviceaccounts"
                && uid(&entry.0["responseObject"]) == account_uid
                && began(entry) <= time(write, "stageTimestamp")
        })
    }

    fn check_deletion(&self, write: &Entry) {
        let secret = self.before(write);
        let ever_listed = || {
            self.versions.values().any(|account| {
                // One that is not filled yet belongs to whichever account has the name.
                let owns = name(account) == owner(secret)
                    && [uid(account), ""].contains(&bound_uid(secret));
                owns && listed_secrets(account).contains(&name(secret))
            })
        };
        let justified =
            self.was_deleted(bound_uid(secret), write) || (is_abandoned(secret) && ever_listed());
        assert!(justified, "a Secret was deleted with its account alive: {}", secret["metadata"]);
    }

    fn check_secret_update(&self, write: &Entry) {
        let (before, after) = (self.before(write), &stored(write));
        let (old, new) = (data(before, "token"), data(after, "token"));
        let (renews, was_renewed) =
            (!annotation(before, LIFETIME).is_empty(), !annotation(before, RENEWED).is_empty());
        let is_justified = match renews {
            _ if old == new => true,
            true if stays_permanent(before) => {
                stays_permanent(after) && self.was_deleted(&token_uid(before), write)
            }
            true => {
                holds_its_bound_token(after) && !is_disabled(before) && !is_past_its_date(before)
            }
            false if was_renewed && life(&old).is_some() => !new.is_empty() && life(&new).is_none(),
            false => old.is_empty() || self.was_deleted(&token_uid(before), write),
        };
        assert!(is_justified, "a token was changed without cause: {}", before["metadata"]);
        let mut ours = vec![
            "/data/token",
            "/data/ca.crt",
            "/data/namespace",
            "/metadata/annotations/kubernetes.io~1service-account.uid",
            "/metadata/annotations/sa-controller-manager~1restored",
        ];
        if renews || was_renewed {
            ours.push("/metadata/annotations/sa-controller-manager~1renewed");
            ours.push("/metadata/labels/kubernetes.io~1legacy-token-last-used");
        }
        let is_expiry =
            is_past_its_date(before) && !is_disabled(before) && is_disabled_by_its_date(after);
        if is_expiry || (!is_past_its_date(before) && is_disabled_by_its_date(before)) {
            ours.push("/metadata/annotations/sa-controller-manager~1disabled");
            ours.push("/metadata/labels/kubernetes.io~1legacy-token-invalid-since");
        }
        assert_eq!(
            without(before, &ours),
            without(after, &ours),
            "a field that is not ours was changed"
        );
    }

    fn check_account_update(&self, write: &Entry) {
        let (before, after) = (self.before(write), &stored(write));
        assert_eq!(
            without(before, &["/secrets"]),
            without(after, &["/secrets"]),
            "a field that is not ours was changed"
        );
        for removed in listed_secrets(before)
            .into_iter()
            .filter(|listed| !listed_secrets(after).contains(listed))
        {
            let deleted =
                |entry: &&Entry| entry.action() == "delete secrets" && entry.name() == removed;
            assert!(
                self.entries.iter().any(deleted),
                "the reference to {removed} was removed, though it was never deleted"
            );
        }
    }
}

/// Takes the whole log: a leader goes by its own clock, so a renewal counts even if a restore undid it.
/// Each replica has a token of its own, so the log tells them apart. `resumptions` are the times at
/// which a paused replica went on.
pub(super) fn check_leadership(entries: &[Entry], resumptions: &[DateTime<Utc>]) {
    let replica = |entry: &Entry| {
        text(&entry.0["user"]["extra"]["authentication.kubernetes.io/credential-id"][0]).to_owned()
    };
    let mut writes =
        Vec::from_iter(entries.iter().filter(|entry| entry.is_ours() && entry.is_write()));
    writes.sort_by_key(|write| began(write));
    let Some(start) = writes.first().map(|write| began(write)) else { return };
    let mut renewed = HashMap::new();
    for write in writes {
        assert!(!replica(write).is_empty(), "the audit log names no credential");
        match write.resource() {
            "leases" if write.code() < 300 => drop(renewed.insert(replica(write), began(write))),
            "leases" | "tokenreviews" => {}
            _ if resumptions.iter().any(|at| (*at..*at + FLUSH).contains(&began(write))) => {}
            _ => {
                let last = renewed.get(&replica(write)).unwrap_or(&start);
                assert!(
                    began(write) - last < LEASE,
                    "a write without the lease, {} ms after its last renewal: {} {}",
                    (began(write) - last).num_milliseconds(),
                    write.action(),
                    write.name()
                );
            }
        }
    }
}

/// A replica that is killed or loses the lease hangs up. The server then logs a failure, though the
/// write may have been applied, so it is judged as if it had.
fn was_cut_off(entry: &Entry) -> bool {
    entry.is_ours() && entry.code() >= 500 && entry.0["requestObject"].is_object()
}

/// The object as a write left it. A reply with metadata alone is laid over the request.
fn stored(write: &Entry) -> Value {
    if was_cut_off(write) {
        return write.0["requestObject"].clone();
    }
    let reply = &write.0["responseObject"];
    let mut object =
        if reply["kind"] == "PartialObjectMetadata" { &write.0["requestObject"] } else { reply }
            .clone();
    object["metadata"] = reply["metadata"].clone();
    object
}

fn preconditions(write: &Entry) -> &Value {
    let field = if write.0["verb"] == "delete" { "preconditions" } else { "metadata" };
    &write.0["requestObject"][field]
}

fn version(metadata: &Value) -> (String, String) {
    (text(&metadata["uid"]).into(), text(&metadata["resourceVersion"]).into())
}

fn began(entry: &Entry) -> DateTime<Utc> {
    time(entry, "requestReceivedTimestamp")
}

fn time(entry: &Entry, field: &str) -> DateTime<Utc> {
    text(&entry.0[field]).parse().expect("a timestamp")
}

fn without(object: &Value, pointers: &[&str]) -> Value {
    let mut rest = object.clone();
    for pointer in pointers.iter().chain(&["/metadata/resourceVersion"]) {
        let (parent, field) = pointer.rsplit_once('/').expect("a JSON pointer");
        rest.pointer_mut(parent)
            .and_then(Value::as_object_mut)
            .map(|fields| fields.remove(&field.replace("~1", "/")));
    }
    rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Judges a Secret created at second 2, a restore of second 1 at 3, and our cut-off update at 4.
    fn judge_update_of(named: Value) {
        let at = |second| DateTime::UNIX_EPOCH + TimeDelta::seconds(second);
        let entry = |second, verb, agent, code, metadata: &Value| {
            Entry(json!({
                "verb": verb,
                "userAgent": agent,
                "objectRef": { "resource": "secrets", "namespace": "team" },
                "requestReceivedTimestamp": at(second).to_rfc3339(),
                "requestObject": { "metadata": metadata },
                "responseObject": { "metadata": metadata },
                "responseStatus": { "code": code },
            }))
        };
        let entries = vec![
            entry(2, "create", "kubectl/", 201, &json!({ "uid": "a", "resourceVersion": "7" })),
            entry(4, "update", "sa-controller-manager/", 504, &named),
        ];
        for timeline in timelines(entries, &[at(1), at(3)]) {
            check(&timeline, &["team".into()]);
        }
    }

    #[test]
    fn a_cut_off_write_to_a_version_that_a_restore_undid_is_no_violation() {
        judge_update_of(json!({ "uid": "a", "resourceVersion": "7" }));
    }

    #[test]
    #[should_panic(expected = "a write without preconditions")]
    fn a_cut_off_write_after_a_restore_still_needs_preconditions() {
        judge_update_of(json!({ "uid": "a" }));
    }
}
