//! The default command: run the controllers until a signal says to stop.

use std::{future::pending, sync::Arc};

use anyhow::Result;
use sa_cluster::{KeySource, api};
use sa_controllers::{Credentials, Manager, SigningState};
use sa_runtime::{
    Authority, ClientOptions, Elector, lease,
    server::{self, Health},
};
use tokio::sync::watch;

use crate::{
    Outcome,
    flags::RunFlags,
    inputs::{Inputs, Signing},
    reload::Reloader,
    service::stop_signal,
};

pub async fn run(flags: RunFlags) -> Result<Outcome> {
    let (settings, election) = (flags.settings()?, flags.election()?);
    let inputs = Inputs::load(&flags, &settings)?;
    let options = ClientOptions { rate_limit: flags.throttle(), ..ClientOptions::default() };
    let client = flags.connection.client(&inputs.connection, options)?;
    // A connection of its own, so that no amount of work can delay a renewal.
    let lease_client = flags.connection.client(&inputs.connection, ClientOptions::default())?;
    let stop = stop_signal()?;
    let listener = flags.service.start().await?;
    let dry_run = settings.dry_run.then_some(true);
    tracing::info!(server = inputs.connection.host(), dry_run, "connecting");

    let Inputs { signing, ca, connection } = inputs;
    let (mut reloader, publishes_client_ca) =
        (Reloader::default(), flags.root_ca_file.is_none() && ca.is_some());
    let (new_ca, ca) = watch::channel(ca);
    flags.ca_file().into_iter().for_each(|file| reloader.ca(file, new_ca.clone()));
    let key = signing.map(|signing| key_source(signing, &mut reloader));
    let clients = vec![client.clone(), lease_client.clone()];
    let credentials = Credentials { key, ca, server: connection.clone() };
    let authority = Authority::none();
    // A dry run must not pass for the leader that is missing.
    if !settings.dry_run {
        lease::export_status(flags.election.lease.key().name(), &authority);
    }
    let elector = election.map(|election| {
        let elector =
            Elector::new(lease_client, client.link().clone(), election, authority.clone());
        elector.announce(
            api::CONTROLLERS_ANNOTATION,
            Some(&settings.controllers.to_string().replace(' ', "")),
        );
        Arc::new(elector)
    });
    let signs = credentials.key.is_some();
    let manager = Manager::new(settings, client, authority.clone(), credentials);
    if let Some(trial) = manager.cheapest_list().filter(|_| connection.is_rereadable()) {
        reloader.connection(connection, clients, trial, publishes_client_ca.then_some(new_ca));
    }

    let (mut health, signing_state) = (Health::default(), manager.signing_state());
    manager.add_readiness_checks(&mut health.ready);
    elector.iter().for_each(|elector| elector.add_liveness_check(&mut health.live));
    listener.map(|listener| tokio::spawn(server::serve(listener, health)));

    tokio::select! {
        () = manager.run(stop) => {}
        never = elect(elector.as_ref(), &authority, signing_state, signs) => match never {},
        failed = tokio::spawn(reloader.run()) => match failed?? {},
    }
    if let Some(elector) = elector {
        elector.release().await;
    }
    Ok(Outcome::Success)
}

async fn elect(
    elector: Option<&Arc<Elector>>,
    authority: &Authority,
    mut signing: watch::Receiver<SigningState>,
    signs: bool,
) -> ! {
    let Some(elector) = elector else {
        authority.grant_unlimited();
        pending().await
    };
    // `reissue` reads this to know which tokens are under the current key.
    let announce = async {
        loop {
            let state = signing.borrow_and_update().clone();
            elector.announce(api::KEY_ID_ANNOTATION, signs.then(|| state.key_id().unwrap_or("")));
            if signing.changed().await.is_err() {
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

fn key_source(signing: Signing, reloader: &mut Reloader) -> KeySource {
    let (file, key) = match signing {
        Signing::Endpoint(signer) => return KeySource::External(signer),
        Signing::File(file, key) => (file, key),
    };
    let (sender, receiver) = watch::channel(key);
    reloader.files("key", vec![file.clone()], move |contents| {
        let new = Arc::new(file.parse(&contents[0], sa_jwt::SigningKey::parse)?);
        Ok(sender.send_replace(new.clone()).id() != new.id())
    });
    KeySource::File(receiver)
}
