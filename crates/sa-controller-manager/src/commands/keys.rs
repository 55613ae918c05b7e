//! `keys`: list, rotate and retire the keys in the signer's key file.

mod list;
mod retire;
mod store;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use chrono::{SubsecRound, Utc};
use clap::{Args, Subcommand};
use sa_external_signer::backends;
use sa_jwt::{SigningKey, key_file::Reference};
use sa_policy::expiry;
use store::KeyFileFlag;

use crate::{
    Outcome,
    flags::{delta, go},
    output,
};

#[derive(Subcommand)]
pub enum KeysCommand {
    /// Show each key's state and, with a cluster, whether it is trusted and used
    List(list::ListFlags),
    /// Add a key, which is published at once and signs after a delay
    Rotate(RotateFlags),
    /// Remove a key, so that its tokens stop working
    Retire(retire::RetireFlags),
}

#[derive(Args)]
pub struct RotateFlags {
    #[command(flatten)]
    file: KeyFileFlag,

    /// How long until it signs. By then every node needs the file, and outside verifiers the new JWKS.
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = go::duration)]
    after: Duration,

    /// Add this key of an HSM: pkcs11:token=LABEL;object=LABEL?module-path=PATH&pin-source=PATH
    /// [default: a new RSA-2048 key, kept in the file]
    #[arg(long, value_name = "URI")]
    pkcs11: Option<String>,

    /// Add this key of Vault or OpenBao: https://HOST:8200/v1/MOUNT/keys/NAME?token-file=PATH
    #[arg(long, value_name = "URL", conflicts_with = "pkcs11")]
    transit: Option<String>,
}

pub async fn run(command: KeysCommand) -> Result<Outcome> {
    match command {
        KeysCommand::List(flags) => list::run(flags).await,
        KeysCommand::Rotate(flags) => rotate(flags).await,
        KeysCommand::Retire(flags) => retire::run(flags).await,
    }
}

async fn rotate(flags: RotateFlags) -> Result<Outcome> {
    flags.file.load()?;
    if flags.pkcs11.is_none() && flags.transit.is_none() && flags.file.is_readable_by_all() {
        bail!(
            "every user can read the key file, so no private key was put in it; run `chmod 600` \
             on it first"
        );
    }
    let named = flags.pkcs11.map(|uri| ("--pkcs11", Reference::Pkcs11(uri)));
    let mut held = None;
    if let Some((flag, reference)) =
        named.or(flags.transit.map(|url| ("--transit", Reference::Transit(url))))
    {
        let examined = backends::examine(&reference).await;
        held = Some(examined.map_err(|problem| anyhow!("{flag}: {problem}; nothing was changed"))?);
    }
    let mut cancelled = Vec::new();
    let file = flags.file.edit(|file| {
        let now = Utc::now().trunc_subsecs(3);
        // The first key of an empty file has no other to wait behind.
        let is_at_once = flags.after.is_zero() || file.signer(now).is_none();
        let start =
            if is_at_once { now } else { (now + delta(flags.after)).round_subsecs(0).max(now) };
        // The last rotation wins. After a leak, a key that was waiting has leaked too.
        let mut file = file;
        while let Some(later) =
            file.entries.iter().find(|it| it.holder.is_some() && it.signs_from > Some(start))
        {
            cancelled.push(later.public.id().clone());
            file = file.with_start(later, None)?;
        }
        let Some((public, reference)) = &held else {
            return Ok(file.with_private_key(SigningKey::generate()?, start)?);
        };
        if file.has_retired(public.id())
            || file.entries.iter().any(|it| it.public.id() == public.id() && it.holder.is_some())
        {
            bail!(
                "the file has, or has retired, key {}; make a new key or version in the back end \
                 first",
                public.id()
            );
        }
        Ok(file.with_reference(public, reference, start)?)
    })?;
    let Some(added) = file.entries.last() else { bail!("the key was not added") };
    let start = added.signs_from.map_or_default(expiry::format);
    output::results(|out| {
        writeln!(
            out,
            "Added key {}. It is published now, and signs from {start}.",
            added.public.id()
        )
    })?;
    output::remark(match held {
        Some(_) => {
            "Before that time, every node that runs a signer needs this file, and those that the \
             key's reference names."
        }
        None => "Before that time, copy the file to every node that runs a signer.",
    });
    for key_id in cancelled {
        output::remark(format!(
            "Key {key_id} was due to sign later, and now only verifies. Remove it with `keys \
             retire`."
        ));
    }
    Ok(Outcome::Success)
}
