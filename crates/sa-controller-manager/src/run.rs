//! The default command: run the controllers until a signal says to stop.

use std::{future::pending, io};

use anyhow::{Result, anyhow};
use sa_controllers::{Credentials, Manager};
use sa_runtime::{
    client::Client,
    lease::{self, Authority, Elector},
    server::{self, Health},
};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use crate::{
    flags::{BindAddress, RunFlags},
    inputs::Inputs,
    reload::Reloader,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

pub async fn run(flags: RunFlags) -> Result<()> {
    let (settings, election) = (flags.settings()?, flags.election.settings()?);
    let inputs = Inputs::load(&flags, &settings.controllers)?;
    let client = Client::new(&inputs.connection, USER_AGENT, flags.throttle())?;
    // A connection of its own, so that no amount of work can delay a renewal.
    let lease_client = Client::new(&inputs.connection, USER_AGENT, None)?;
    let listener = listen(&flags.metrics_bind_address).await?;
    let stop = stop_signal()?;

    flags.logging.install();
    let metrics =
        listener.as_ref().map(TcpListener::local_addr).transpose()?.map(tracing::field::display);
    tracing::info!(version = VERSION, server = inputs.connection.host(), metrics, "starting");

    let (credentials, reloader) =
        reloading(&flags, inputs, vec![client.clone(), lease_client.clone()]);
    let authority = Authority::none();
    lease::export_status(&flags.election.leader_elect_resource_name, &authority);
    let elector = election.map(|election| Elector::new(lease_client, election, authority.clone()));
    let manager = Manager::new(settings, client, authority.clone(), credentials);

    let mut health = Health::default();
    manager.add_readiness_checks(&mut health.ready);
    elector.iter().for_each(|elector| elector.add_liveness_check(&mut health.live));
    listener.map(|listener| tokio::spawn(server::serve(listener, health)));

    let elect = async {
        match &elector {
            Some(elector) => elector.run().await,
            None => {
                authority.grant_unlimited();
                pending().await
            }
        }
    };
    tokio::select! {
        () = manager.run(stop) => {}
        never = elect => match never {},
        failed = tokio::spawn(reloader.run()) => match failed?? {},
    }
    if let Some(elector) = elector {
        elector.release().await;
    }
    Ok(())
}

fn reloading(flags: &RunFlags, inputs: Inputs, clients: Vec<Client>) -> (Credentials, Reloader) {
    let mut reloader = Reloader::default();
    let key = inputs.key.zip(flags.service_account_private_key_file.as_ref()).map(|(key, path)| {
        let (sender, receiver) = watch::channel(key);
        reloader.key(path, sender);
        receiver
    });
    let publishes_client_ca = flags.root_ca_file.is_none() && inputs.ca.is_some();
    let (sender, ca) = watch::channel(inputs.ca);
    if let Some(path) = &flags.root_ca_file {
        reloader.ca(path, sender.clone());
    }
    if inputs.connection.is_rereadable() {
        let fingerprint = inputs.connection.fingerprint;
        reloader.connection(
            flags.source(),
            fingerprint,
            clients,
            publishes_client_ca.then_some(sender),
        );
    }
    (Credentials { key, ca }, reloader)
}

pub async fn listen(BindAddress(addresses): &BindAddress) -> Result<Option<TcpListener>> {
    let Some(address) = addresses.last() else { return Ok(None) };
    TcpListener::bind(addresses.as_slice()).await.map(Some).map_err(|error| {
        anyhow!("--metrics-bind-address {address}: cannot listen: {error}; choose another address, or 0 for none")
    })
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
