//! What the long-running commands share: the metrics listener and the stop signal.

use std::io;

use anyhow::{Result, anyhow};
use clap::Args;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use crate::{flags::go, logging::LogFlags};

#[derive(Args)]
#[command(next_help_heading = "Metrics and logs")]
pub struct ServiceFlags {
    /// Where /metrics, /healthz, /livez and /readyz are served. 0 turns them off.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = go::bind_address)]
    metrics_bind_address: go::BindAddress,

    #[command(flatten)]
    logging: LogFlags,
}

impl ServiceFlags {
    /// Takes the metrics port and starts the log. Nothing that can be a usage error comes after it.
    pub async fn start(&self) -> Result<Option<TcpListener>> {
        let addresses = self.metrics_bind_address.0.as_slice();
        let listener = match addresses.last() {
            None => None,
            Some(address) => Some(TcpListener::bind(addresses).await.map_err(|error| {
                anyhow!("--metrics-bind-address {address}: cannot listen: {error}; choose another address, or 0 for none")
            })?),
        };
        self.logging.install();
        let metrics = listener
            .as_ref()
            .map(TcpListener::local_addr)
            .transpose()?
            .map(tracing::field::display);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), metrics, "starting");
        Ok(listener)
    }
}

pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
