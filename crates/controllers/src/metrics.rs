//! The series that are particular to these controllers.

use std::sync::LazyLock;

use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGaugeVec};
use sa_runtime::metrics::{counters, float_gauges, gauges, histograms};

/// The label values of a series that has no labels.
pub(crate) const PLAIN: &[&str] = &[];

macro_rules! families {
    ($($static:ident: $type:ty = $make:ident($name:literal, $labels:expr, $help:literal);)+) => {$(
        pub(crate) static $static: LazyLock<$type> =
            LazyLock::new(|| $make(concat!("sa_controller_manager_", $name), $help, &$labels));
    )+};
}

families! {
    DRY_RUN: IntCounterVec = counters("dry_run_writes_total", ["action"], "Changes that a dry run would have made.");
    TOKENS: IntGaugeVec = gauges("tokens", ["origin", "health", "key_id"], "Token Secrets, as the leader sees them.");
    DUE: IntGaugeVec = gauges("tokens_due", ["action"], "Legacy tokens that the cleaner will act on within 30 days, if they stay unused.");
    SIGNER_UP: IntGaugeVec = gauges("signer_up", [], "Whether tokens can be signed. Only an external signer can be down.");
    WRITES: IntCounterVec = counters("writes_total", ["action"], "Changes made to the cluster.");
    ISSUED: IntCounterVec = counters("tokens_issued_total", [], "Tokens written into Secrets.");
    DELETED: IntCounterVec = counters("tokens_deleted_total", ["reason"], "Token Secrets deleted.");
    MARKED: IntCounterVec = counters("tokens_marked_total", [], "Unused legacy tokens marked invalid.");
    WAITING: IntGaugeVec = gauges("tokens_waiting", ["reason"], "Token Secrets that cannot be filled yet.");
    EVENTS: IntCounterVec = counters("events_total", ["result"], "Events, by whether they were recorded.");
    FIGHTS: IntCounterVec = counters("write_fights_total", ["manager"], "Writes to objects on which something keeps undoing them.");
    FOUGHT_OVER: IntGaugeVec = gauges("write_fight_objects", ["manager"], "Objects on which our writes have kept being undone, within the last 10 minutes.");
    CA_HELD: IntGaugeVec = gauges("ca_held", [], "1 while the given CA is held back, because only the published one verifies the API server.");
    KEY_TRUST: IntGaugeVec = gauges("signing_key_trust", ["state"], "1 for the API server's view of the newest signing key.");
    CLEANER_SUCCESS: GaugeVec = float_gauges("cleaner_last_success_timestamp_seconds", [], "When a cleaner pass last ended with all its work done.");
    CLEANER_OVERDUE: GaugeVec = float_gauges("cleaner_overdue_seconds", [], "How long the leader's cleaner has had unfinished work.");
}

pub(crate) static ROOT_CA_SYNCS: LazyLock<(IntCounterVec, HistogramVec)> = LazyLock::new(|| {
    let buckets = (0..15).map(|doublings| 0.001 * f64::from(1 << doublings)).collect();
    (
        counters("root_ca_cert_publisher_sync_total", "Syncs of a namespace's root CA.", &["code"]),
        histograms(
            "root_ca_cert_publisher_sync_duration_seconds",
            "Seconds per sync of a namespace's root CA.",
            &["code"],
            buckets,
        ),
    )
});
