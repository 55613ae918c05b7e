//! What the long-running commands share: the metrics listener and the stop signal.

use std::{io, time::Duration};

use anyhow::{Result, anyhow};
use futures::{FutureExt, future::select_all};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::flags::{ServiceFlags, go};

impl ServiceFlags {
    /// Takes the metrics port and starts the log. Nothing that can be a usage error comes after it.
    pub async fn start(&self) -> Result<Option<TcpListener>> {
        let listener = listen(&self.metrics_bind_address).await?;
        self.start_log(listener.as_ref());
        Ok(listener)
    }

    /// Starts the log at once, and takes the metrics port whenever it is free.
    pub fn start_patiently(&self) -> impl Future<Output = Option<TcpListener>> + use<> {
        self.start_log(None);
        let address = self.metrics_bind_address.clone();
        async move {
            let mut has_complained = false;
            loop {
                match listen(&address).await {
                    Ok(listener) => return listener,
                    Err(_) if has_complained => sleep(Duration::from_secs(1)).await,
                    Err(error) => {
                        tracing::warn!(err = %error, "serving no metrics or health until the port is free");
                        has_complained = true;
                    }
                }
            }
        }
    }

    fn start_log(&self, listener: Option<&TcpListener>) {
        self.logging.install();
        let metrics = listener.and_then(|listener| listener.local_addr().ok());
        let metrics = metrics.map(tracing::field::display);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), metrics, "starting");
    }
}

async fn listen(go::BindAddress(addresses): &go::BindAddress) -> Result<Option<TcpListener>> {
    let Some(address) = addresses.last() else { return Ok(None) };
    TcpListener::bind(&addresses[..]).await.map(Some).map_err(|error| {
        anyhow!(
            "--metrics-bind-address {address}: cannot listen: {error}; choose another address, or \
             0 for none"
        )
    })
}

pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let stop = any_signal(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    Ok(stop.map(|()| tracing::info!("stopping")))
}

/// From this call on, none of these signals ends the process.
pub fn any_signal(kinds: &[SignalKind]) -> io::Result<impl Future<Output = ()> + use<>> {
    let mut signals = kinds.iter().map(|kind| signal(*kind)).collect::<io::Result<Vec<_>>>()?;
    Ok(
        async move { drop(select_all(signals.iter_mut().map(|signal| signal.recv().boxed())).await) },
    )
}
