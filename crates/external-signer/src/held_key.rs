//! A key that can sign, wherever it is held, and whether it did so when it was last probed.

use std::{sync::Arc, time::Instant};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64URL};
use parking_lot::Mutex;
use sa_jwt::{
    PublicKey, SigningKey,
    key_file::{Holder, Reference},
};

use crate::backends::{self, Backend};

sa_runtime::families! {
    SECONDS: HistogramVec("sa_controller_manager_signer_backend_duration_seconds", ["backend", "result"], "Seconds that a back end took to sign, or to fail.",
        [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5]);
}

pub(crate) struct HeldKey {
    pub public: PublicKey,
    pub header: String,
    pub backend_name: &'static str,
    means: Means,
    fault: Mutex<Option<String>>,
}

enum Means {
    File(Arc<SigningKey>),
    /// A reference that is of no use here is a fault of this key alone: the others go on verifying.
    Elsewhere(Reference, Result<Arc<dyn Backend>, String>),
}

impl HeldKey {
    pub fn new(public: &PublicKey, holder: &Holder) -> Self {
        let means = match holder.clone() {
            Holder::File(key) => Means::File(key),
            Holder::Elsewhere(reference) => {
                Means::Elsewhere(reference.clone(), backends::open(&reference))
            }
        };
        Self {
            header: public.typed_header(),
            public: public.clone(),
            backend_name: holder.name(),
            means,
            fault: Mutex::default(),
        }
    }

    pub fn is(&self, public: &PublicKey, holder: &Holder) -> bool {
        let is_held_alike = match (&self.means, holder) {
            (Means::Elsewhere(ours, _), Holder::Elsewhere(theirs)) => ours == theirs,
            (ours, theirs) => matches!((ours, theirs), (Means::File(_), Holder::File(_))),
        };
        is_held_alike && self.public.id() == public.id()
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    /// The signature segment. While the back end is known to fail, so does this, at once.
    pub async fn sign(self: Arc<Self>, claims: String) -> Result<String, String> {
        if let Means::File(key) = &self.means {
            let (key, is_slow) = (key.clone(), key.is_slow());
            let sign = move || key.sign(&self.header, &claims).map_err(|error| error.to_string());
            return sa_runtime::compute(is_slow, sign).await;
        }
        if let Some(fault) = self.fault() {
            return Err(fault);
        }
        self.ask_backend([&*self.header, &claims].join(".").as_bytes())
            .await
            .map(|it| BASE64URL.encode(it))
    }

    /// Has the back end sign, and logs when its health changes.
    pub async fn probe(&self) {
        let fault = self.ask_backend(backends::PROBE).await.err();
        let (key_id, backend) = (&**self.public.id(), self.backend_name);
        match (std::mem::replace(&mut *self.fault.lock(), fault.clone()), fault) {
            (Some(_), None) => tracing::info!(key_id, backend, "the key can sign again"),
            (before, Some(err)) if before.as_ref() != Some(&err) => {
                tracing::error!(key_id, backend, err, "the key cannot sign")
            }
            _ => {}
        }
    }

    async fn ask_backend(&self, message: &[u8]) -> Result<Vec<u8>, String> {
        let Means::Elsewhere(_, backend) = &self.means else { return Ok(Vec::new()) };
        let started = Instant::now();
        let signed = backends::sign(&**backend.as_ref()?, &self.public, message).await;
        let result = if signed.is_ok() { "success" } else { "failure" };
        SECONDS
            .with_label_values(&[self.backend_name, result])
            .observe(started.elapsed().as_secs_f64());
        signed
    }
}
