//! The default command: run the controllers until a signal says to stop.

use std::{convert::Infallible, future::pending, sync::Arc};

use anyhow::Result;
use sa_controllers::{Credentials, Manager, Signer, api, signing::KeySource};
use sa_runtime::{
    client::Client,
    lease::{self, Authority, Elector},
    server::{self, Health},
};
use tokio::sync::watch;

use super::Outcome;
use crate::{
    flags::RunFlags,
    inputs::{Inputs, Signing},
    reload::Reloader,
    service::stop_signal,
};

pub async fn run(flags: RunFlags) -> Result<Outcome> {
    let (settings, election) = (flags.settings()?, flags.election()?);
    let inputs = Inputs::load(&flags, &settings)?;
    let client = flags.connection.client(&inputs.connection, flags.throttle())?;
    // A connection of its own, so that no amount of work can delay a renewal.
    let lease_client = flags.connection.client(&inputs.connection, None)?;
    let stop = stop_signal()?;
    let listener = flags.service.start().await?;
    tracing::info!(
        server = inputs.connection.host(),
        dry_run = settings.dry_run.then_some(true),
        "connecting"
    );

    let (credentials, reloader) =
        reloading(&flags, inputs, vec![client.clone(), lease_client.clone()]);
    let authority = Authority::none();
    // A dry run must not pass for the leader that is missing.
    if !settings.dry_run {
        lease::export_status(flags.election.lease.key().name(), &authority);
    }
    let elector = election.map(|election| {
        Elector::new(lease_client, client.link().clone(), election, authority.clone())
    });
    let signs = credentials.key.is_some();
    let manager = Manager::new(settings, client, authority.clone(), credentials);

    let mut health = Health::default();
    manager.add_readiness_checks(&mut health.ready);
    elector.iter().for_each(|elector| elector.add_liveness_check(&mut health.live));
    listener.map(|listener| tokio::spawn(server::serve(listener, health)));

    tokio::select! {
        () = manager.run(stop) => {}
        never = elect(elector.as_ref(), &authority, manager.signer(), signs) => match never {},
        failed = tokio::spawn(reloader.run()) => match failed?? {},
    }
    if let Some(elector) = elector {
        elector.release().await;
    }
    Ok(Outcome::Success)
}

async fn elect(
    elector: Option<&Elector>,
    authority: &Authority,
    mut signer: watch::Receiver<Signer>,
    signs: bool,
) -> Infallible {
    let Some(elector) = elector else {
        authority.grant_unlimited();
        return pending().await;
    };
    // `reissue` reads this to know which tokens are under the current key.
    let announce = async {
        loop {
            elector.announce(
                api::KEY_ID_ANNOTATION,
                signs.then_some(signer.borrow_and_update().key_id().unwrap_or_default()),
            );
            if signer.changed().await.is_err() {
                pending::<()>().await;
            }
        }
    };
    tokio::select! {
        biased;
        never = announce => never,
        never = elector.run() => never,
    }
}

fn reloading(flags: &RunFlags, inputs: Inputs, clients: Vec<Client>) -> (Credentials, Reloader) {
    let mut reloader = Reloader::default();
    let key = inputs.signing.map(|signing| match signing {
        Signing::Endpoint(signer) => KeySource::Signer(signer),
        Signing::File(file, key) => {
            let (sender, receiver) = watch::channel(key);
            reloader.files("key", vec![file.clone()], move |contents| {
                let new = Arc::new(file.parse(&contents[0], sa_jwt::SigningKey::parse)?);
                Ok(sender.send_replace(new.clone()).id() != new.id())
            });
            KeySource::File(receiver)
        }
    });
    let publishes_client_ca = flags.root_ca_file.is_none() && inputs.ca.is_some();
    let (sender, ca) = watch::channel(inputs.ca);
    if let Some(file) = flags.ca_file() {
        reloader.ca(file, sender.clone());
    }
    if inputs.connection.is_rereadable() {
        reloader.connection(
            inputs.connection.clone(),
            clients,
            publishes_client_ca.then_some(sender),
        );
    }
    (Credentials { key, ca, server: inputs.connection }, reloader)
}
