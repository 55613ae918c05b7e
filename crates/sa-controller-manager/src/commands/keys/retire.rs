//! `keys retire`.

use anyhow::{Result, anyhow, bail};
use chrono::{SubsecRound, TimeDelta, Utc};
use clap::Args;
use sa_jwt::{
    KeyFile, KeySet,
    key_file::{Entry, State},
};
use sa_policy::{Time, expiry};

use super::{list::KeyUse, store::KeyFileFlag};
use crate::{
    Outcome,
    commands::plan::confirm,
    flags::CommandFlags,
    output::{self, count},
};

/// A kubelet renews its Pods' tokens within a day.
const COOLING_OFF: TimeDelta = TimeDelta::hours(48);
const MOST_SHOWN: usize = 20;

#[derive(Args)]
pub struct RetireFlags {
    /// The key's id, from `keys list`.
    #[arg(value_name = "KEY_ID", allow_hyphen_values = true)]
    key_id: String,

    #[command(flatten)]
    file: KeyFileFlag,

    /// Keep its public half, out of OIDC discovery, so that its tokens go on working in the cluster.
    #[arg(long)]
    hide: bool,

    /// Go ahead though tokens are in use, as after a leak.
    #[arg(long)]
    force: bool,

    /// Act without asking.
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    connection: CommandFlags,
}

pub(super) async fn run(flags: RetireFlags) -> Result<Outcome> {
    let (file, now) = (flags.file.load()?, Utc::now());
    let (entry, state) = find(&file, &flags.key_id, now)?;
    let planned = flags.apply(&file, now)?;
    let mut objections = Vec::new();
    let mut plan = vec![match flags.hide {
        true => "Its tokens go on working in the cluster, and outside verifiers stop accepting \
                 them."
            .into(),
        false => {
            "Every token that it signed stops working, also those that no Secret holds.".to_owned()
        }
    }];
    match (state, file.signs_until(entry)) {
        (State::Signing, _) => {
            objections.push(
                "it signs now; add another key with `keys rotate`, and wait until that has signed \
                 for 48 hours"
                    .into(),
            );
            plan.extend(
                planned
                    .signer(now)
                    .map(|next| format!("Key {} signs from now on.", next.public.id())),
            );
        }
        (State::Published, _) => {}
        (_, Some(until)) if until <= now && now - until < COOLING_OFF => objections.push(format!(
            "Pods may hold its tokens until {}, 48 hours after it last signed",
            expiry::format(until + COOLING_OFF)
        )),
        (_, Some(until)) if until <= now => {}
        _ => plan.push(
            "The file does not say when it last signed. Pods may hold its tokens for 48 hours \
             after that."
                .into(),
        ),
    }
    // A key that was in the file before it was given a time may have tokens already.
    let is_new = state == State::Published
        && file.entries.iter().filter(|it| it.public.id() == entry.public.id()).count() == 1;
    if !flags.hide && !is_new {
        match flags.token_secrets(&file).await {
            Ok(secrets) if secrets.is_empty() => plan.push("No token Secret uses it.".into()),
            Ok(secrets) => {
                let (id, users) = (&flags.key_id, count(secrets.len(), "token Secret"));
                objections.push(format!(
                    "it is used by {users}; run `reissue --key-id={id} -A`, or add --hide"
                ));
                plan.push(format!("That includes {users}:"));
                plan.extend(secrets.iter().take(MOST_SHOWN).map(|secret| format!("  {secret}")));
                plan.extend(
                    (secrets.len() > MOST_SHOWN)
                        .then(|| "  and more, which `audit -A -o wide` shows".into()),
                );
            }
            Err(error) => {
                objections.push(format!("cannot tell whether token Secrets use it: {error:#}"))
            }
        }
    }
    output::results(|out| plan.iter().try_for_each(|line| writeln!(out, "{line}")))?;
    let kind = if flags.force { "Overridden" } else { "Refused" };
    objections.iter().for_each(|objection| output::remark(format!("{kind}: {objection}")));
    if !objections.is_empty() && !flags.force {
        bail!("nothing was changed; if the key has leaked, add --force");
    } else if !flags.yes {
        confirm(&format!("Retire key {}", flags.key_id))?;
    }
    flags.file.edit(|current| {
        if current.text() != file.text() || find(&current, &flags.key_id, Utc::now())?.1 != state {
            bail!("the keys changed meanwhile, so nothing was retired; run this again");
        }
        flags.apply(&current, Utc::now())
    })?;
    let done = if flags.hide { "Hid" } else { "Retired" };
    output::results(|out| {
        writeln!(
            out,
            "{done} key {}. Copy the file to every node that runs a signer.",
            flags.key_id
        )
    })?;
    Ok(Outcome::Success)
}

fn find<'a>(file: &'a KeyFile, key_id: &str, now: Time) -> Result<(&'a Entry, State)> {
    let found = file.keys(now).into_iter().find(|(entry, _)| **entry.public.id() == *key_id);
    found.ok_or(anyhow!("the file has no key {key_id:?}; `keys list` shows the ids"))
}

impl RetireFlags {
    /// If the key signs, the next in line takes over at once, or else the one before it.
    fn apply(&self, file: &KeyFile, now: Time) -> Result<KeyFile> {
        let (entry, state) = find(file, &self.key_id, now)?;
        let rest = file.without(entry, self.hide, now)?;
        if state != State::Signing {
            return Ok(rest);
        }
        let waiting = rest.keys(now).into_iter().filter(|(_, state)| *state == State::Published);
        let next = waiting
            .map(|(entry, _)| entry)
            .min_by_key(|entry| entry.signs_from)
            .or(rest.signer(now));
        let next = next.ok_or(anyhow!(
            "it signs now, and no other key could; add one with `keys rotate` first"
        ))?;
        Ok(rest.with_start(next, Some(now.trunc_subsecs(3)))?)
    }

    async fn token_secrets(&self, file: &KeyFile) -> Result<Vec<String>> {
        let keys = KeySet(file.entries.iter().map(|entry| entry.public.clone()).collect());
        let usage = KeyUse::read(&self.connection, Some(keys)).await?;
        let is_known = |entry: &Entry| usage.published.get(entry.public.id()).is_some();
        if !usage.published.0.is_empty() && !file.entries.iter().any(is_known) {
            bail!(
                "{} publishes none of this file's keys, so it is another cluster; check --context",
                usage.host
            );
        } else if !usage.is_complete {
            bail!("the scan of {} was incomplete", usage.host);
        }
        output::remark(format!("Looked at the token Secrets on {}", usage.host));
        Ok(usage.of(&self.key_id).map(|row| row.key.to_string()).collect())
    }
}
