//! Probes the keys that sign or soon will, so that a fault shows before a request or a switch meets it.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use sa_runtime::metrics;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::Keys;

/// A cloud's key service charges for each signature.
const WHILE_HEALTHY: Duration = Duration::from_secs(5);
/// Also the shortest pause, however many requests fail.
const WHILE_FAILING: Duration = Duration::from_millis(500);

sa_runtime::families! {
    KEYS: IntGaugeVec("sa_controller_manager_signer_key", ["key_id", "role"], "1 for each key that the signer has loaded.");
    UP: IntGaugeVec("sa_controller_manager_signer_backend_up", ["key_id", "role", "backend"], "Whether a key that signs, or will, passed its last probe.");
}

pub(crate) async fn run(mut keys: watch::Receiver<Arc<Keys>>, failed: &Notify) -> ! {
    export(keys.clone());
    let mut announced = String::new();
    loop {
        let current = keys.borrow_and_update().clone();
        let (signing, active) = (current.signing(), current.active());
        if announced != current.signing_key_id() {
            announced = current.signing_key_id().into();
            tracing::info!(
                key_id = announced,
                backend = signing.backend_name,
                verifying_keys = current.all().len(),
                "signing"
            );
        }
        join_all(active.iter().map(|(key, _)| key.probe())).await;
        sleep(WHILE_FAILING).await;
        if active.iter().all(|(key, _)| key.fault().is_none()) {
            tokio::select! {
                () = sleep(WHILE_HEALTHY) => {}
                () = failed.notified() => {}
                Ok(()) = keys.changed() => {}
            }
        }
    }
}

fn export(keys: watch::Receiver<Arc<Keys>>) {
    metrics::before_scrape(move || {
        let keys = keys.borrow();
        KEYS.reset();
        UP.reset();
        for (key, state) in keys.all() {
            KEYS.with_label_values(&[&**key.id(), state.name()]).set(1);
        }
        for (key, state) in keys.active() {
            UP.with_label_values(&[&**key.public.id(), state.name(), key.backend_name])
                .set(key.fault().is_none().into());
        }
    });
}
