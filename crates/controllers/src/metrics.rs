//! The series that are particular to these controllers.

pub(crate) use sa_runtime::metrics::PLAIN;

sa_runtime::families! {
    DRY_RUN: IntCounterVec("sa_controller_manager_dry_run_writes_total", ["action"], "Changes that a dry run would have made.");
    TOKENS: IntGaugeVec("sa_controller_manager_tokens", ["origin", "health", "key_id"], "Token Secrets, as the leader sees them.");
    DUE: IntGaugeVec("sa_controller_manager_tokens_due", ["action"], "Legacy tokens that the cleaner will act on within 30 days, if they stay unused.");
    LIFESPANS: IntGaugeVec("sa_controller_manager_tokens_by_lifespan", ["lifespan"], "Token Secrets by how their token ends, as the leader sees them.");
    EARLIEST_EXPIRY: GaugeVec("sa_controller_manager_renewal_earliest_expiry_seconds", [], "Time until the first renewing token runs out, if it is not renewed.");
    OVERDUE: IntGaugeVec("sa_controller_manager_renewals_overdue", [], "Tokens that should have been renewed over a minute ago.");
    EXPIRING: IntGaugeVec("sa_controller_manager_tokens_expiring", [], "Tokens whose expiry date is within 7 days.");
    SIGNER_UP: IntGaugeVec("sa_controller_manager_signer_up", [], "Whether tokens can be signed. Only an external signer can be down.");
    WRITES: IntCounterVec("sa_controller_manager_writes_total", ["action"], "Changes made to the cluster.");
    ISSUED: IntCounterVec("sa_controller_manager_tokens_issued_total", [], "Tokens written into Secrets.");
    DELETED: IntCounterVec("sa_controller_manager_tokens_deleted_total", ["reason"], "Token Secrets deleted.");
    MARKED: IntCounterVec("sa_controller_manager_tokens_marked_total", [], "Unused legacy tokens marked invalid.");
    WAITING: IntGaugeVec("sa_controller_manager_tokens_waiting", ["reason"], "Token Secrets that cannot be filled yet.");
    EVENTS: IntCounterVec("sa_controller_manager_events_total", ["result"], "Events, by whether they were recorded.");
    FIGHTS: IntCounterVec("sa_controller_manager_write_fights_total", ["manager"], "Writes to objects on which something keeps undoing them.");
    FOUGHT_OVER: IntGaugeVec("sa_controller_manager_write_fight_objects", ["manager"], "Objects on which our writes have kept being undone, within the last 10 minutes.");
    CA_HELD: IntGaugeVec("sa_controller_manager_ca_held", [], "1 while the given CA is held back, because only the published one verifies the API server.");
    KEY_TRUST: IntGaugeVec("sa_controller_manager_signing_key_trust", ["state"], "1 for the API server's view of the newest signing key.");
    CLEANER_SUCCESS: GaugeVec("sa_controller_manager_cleaner_last_success_timestamp_seconds", [], "When a cleaner pass last ended with all its work done.");
    CLEANER_OVERDUE: GaugeVec("sa_controller_manager_cleaner_overdue_seconds", [], "How long the leader's cleaner has had unfinished work.");
    ROOT_CA_SYNCS: IntCounterVec("root_ca_cert_publisher_sync_total", ["code"], "Syncs of a namespace's root CA.");
    ROOT_CA_SECONDS: HistogramVec("root_ca_cert_publisher_sync_duration_seconds", ["code"], "Seconds per sync of a namespace's root CA.",
        Vec::from_iter((0..15).map(|doublings| 0.001 * f64::from(1 << doublings))));
}
