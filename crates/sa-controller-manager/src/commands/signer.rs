//! `signer`: serve kube-apiserver's ExternalJWTSigner protocol from key files.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use sa_external_signer::{Endpoint, Keys, Server};
use sa_jwt::{KeyFile, PublicKey};
use sa_runtime::server::{self, Health};
use tokio::sync::watch;

use crate::{
    Outcome,
    flags::{FlagFile, ServiceFlags, go},
    reload::Reloader,
    service::stop_signal,
};

/// kube-apiserver refuses to start with less.
const SHORTEST_EXPIRATION: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct SignerFlags {
    /// The Unix socket to serve: a path, or @name for an abstract socket.
    #[arg(long, value_name = "SOCKET")]
    listen: Endpoint,

    /// The key file, which `keys` edits. All its keys verify. Unless their headers say otherwise, the first
    /// private key signs. Reloaded when it changes, as are the files below.
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,

    /// More keys that verify: public keys, certificates or private keys. May be repeated.
    #[arg(long, value_name = "FILE")]
    verify_key_file: Vec<PathBuf>,

    /// Keys that verify but are left out of OIDC discovery. May be repeated.
    #[arg(long, value_name = "FILE")]
    hidden_key_file: Vec<PathBuf>,

    /// The longest life that kube-apiserver may give a token.
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = expiration)]
    max_token_expiration: Duration,

    /// Users admitted besides the signer's own. Whoever is admitted can mint any identity.
    #[arg(long, value_name = "UID", value_delimiter = ',')]
    allow_uid: Vec<u32>,

    #[command(flatten)]
    service: ServiceFlags,
}

pub async fn run(flags: SignerFlags) -> Result<Outcome> {
    let mut files = vec![FlagFile::new("--key-file", &flags.key_file)];
    files.extend(flags.verify_key_file.iter().map(|path| FlagFile::new("--verify-key-file", path)));
    let discoverable = files.len();
    files.extend(flags.hidden_key_file.iter().map(|path| FlagFile::new("--hidden-key-file", path)));

    let contents = files.iter().map(FlagFile::read).collect::<Result<Vec<_>>>()?;
    let (sender, keys) = watch::channel(Arc::new(parse(&files, &contents, discoverable, None)?));
    let stop = stop_signal()?;
    let socket = flags.listen.listen(!flags.allow_uid.is_empty()).await.map_err(|error| {
        anyhow!(
            "--listen {}: cannot listen: {error}; its folder must exist, and nothing else may use \
             the address",
            flags.listen
        )
    })?;
    let (reachable, is_reachable) = watch::channel(true);
    let mut health = Health::default();
    health.ready.add("socket", move || {
        is_reachable.borrow().ok_or("its file was removed or replaced".into())
    });
    let loaded = keys.clone();
    health.ready.add("signing-key", move || loaded.borrow().readiness());
    // kube-apiserver depends on the signer, so a port that is taken must not stop it.
    let listener = flags.service.start_patiently();
    tokio::spawn(async move {
        if let Some(listener) = listener.await {
            server::serve(listener, health).await;
        }
    });

    let mut reloader = Reloader::default();
    reloader.files("key", files.clone(), move |contents| {
        let old = sender.borrow().clone();
        let new = parse(&files, contents, discoverable, Some(&old))?;
        let (changed, dropped) = (!new.same_as(&old), old.dropped_by(&new));
        let signing = old.signing_key_id();
        if dropped.contains(&signing) && !new.has_retired(signing) {
            bail!(
                "the files no longer hold key {signing}, which signs now, so every token would \
                 stop working; put it back, and change keys with `keys rotate` and `keys retire`"
            );
        }
        for key_id in dropped {
            tracing::warn!(key_id, "removed a key; its tokens no longer work");
        }
        if changed {
            sender.send_replace(Arc::new(new));
        }
        Ok(changed)
    });
    let server = Server {
        keys,
        max_token_expiration: flags.max_token_expiration,
        allowed_uids: flags.allow_uid,
        reachable,
        failed: Default::default(),
    };
    tokio::select! {
        () = server.serve(socket, stop) => Ok(Outcome::Success),
        failed = tokio::spawn(reloader.run()) => match failed?? {},
    }
}

/// The first file signs, and those from index `discoverable` on are hidden.
fn parse(
    files: &[FlagFile],
    contents: &[Vec<u8>],
    discoverable: usize,
    earlier: Option<&Keys>,
) -> Result<Keys> {
    let mut others = Vec::new();
    for (index, (file, bytes)) in files.iter().zip(contents).enumerate().skip(1) {
        let keys = file.parse(bytes, PublicKey::parse_all)?;
        others.extend(keys.into_iter().map(|key| (key, index >= discoverable)));
    }
    files[0].parse(&contents[0], |bytes| Keys::new(KeyFile::parse(bytes)?, others.clone(), earlier))
}

fn expiration(text: &str) -> Result<Duration, String> {
    Some(go::duration(text)?)
        .filter(|time| *time >= SHORTEST_EXPIRATION)
        .ok_or("kube-apiserver needs at least 10m".into())
}
