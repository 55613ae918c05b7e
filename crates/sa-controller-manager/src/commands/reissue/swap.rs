//! Carrying a plan out.
//!
//! Each Secret is annotated, and sa-controller-manager swaps its token in one write. A request that
//! nobody answers is taken back, and if its token is dead, the token is cleared in the same write:
//! that is all that kube-controller-manager understands.

use std::time::Duration;

use anyhow::Result;
use sa_controllers::{api, facts::fingerprint_in};
use sa_runtime::{
    Draft, Error,
    client::{Client, Request},
    for_each,
    object::Meta,
    protobuf,
};
use tokio::time::{Instant, sleep};

use super::{Action, NO_REVOKING, Step};
use crate::{
    output::{self, Progress},
    service::stop_signal,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const ATTEMPTS: usize = 5;

#[derive(Clone, PartialEq, Eq)]
enum State {
    /// It has the token that the plan was made for, and no request.
    Untouched,
    Requested,
    Cleared,
    Reissued,
    Failed(String),
}

struct Swaps<'a> {
    client: &'a Client,
    steps: Vec<(&'a Step, State)>,
    progress: Progress,
}

/// Returns how many Secrets have a new token. `may_clear` is for when no controller of ours leads.
pub(super) async fn carry_out(
    client: &Client,
    plan: &[Step],
    timeout: Duration,
    may_clear: bool,
) -> Result<usize> {
    let steps = plan.iter().map(|step| (step, State::Untouched)).collect();
    let mut swaps = Swaps { client, steps, progress: Progress::start() };
    let stop = stop_signal()?;
    let ask = async {
        swaps.advance(&State::Untouched, request).await?;
        swaps.wait_out(&State::Requested, timeout).await
    };
    // A request left behind would be answered whenever a controller next starts.
    let interrupted = tokio::select! {
        asked = ask => asked.map(|()| false)?,
        () = stop => true,
    };
    if interrupted {
        swaps.advance(&State::Untouched, |_, secret| withdraw(secret)).await?;
    }
    swaps
        .advance(&State::Requested, |step, secret| {
            withdraw(secret);
            if step.action == Action::Repair && may_clear && !interrupted {
                secret.fields.set_entry(api::DATA, "token", Some(""));
            }
        })
        .await?;
    swaps.wait_out(&State::Cleared, timeout).await?;

    let Swaps { steps, progress, .. } = swaps;
    drop(progress);
    let line = |(step, state): &(&Step, State)| {
        let result = match state {
            State::Reissued => "reissued".into(),
            State::Cleared => {
                "its dead token was cleared, but no controller has filled it yet".into()
            }
            State::Failed(why) => format!("not reissued: {why}"),
            State::Requested => format!(
                "not reissued yet, and the request may still stand; to cancel it, remove the annotation {}",
                api::REISSUE_ANNOTATION
            ),
            _ if interrupted => "not reissued: interrupted".into(),
            _ if step.action == Action::Repair => {
                "not reissued: sa-controller-manager did not answer; its log says why".into()
            }
            _ => format!(
                "not reissued: sa-controller-manager did not answer, or found that {NO_REVOKING}"
            ),
        };
        vec![format!("{}:", step.row.key), result]
    };
    output::results(|out| output::table(out, steps.iter().map(line)))?;
    Ok(steps.iter().filter(|(_, state)| *state == State::Reissued).count())
}

fn request(step: &Step, secret: &mut Draft) {
    secret.annotate(
        api::REISSUE_ANNOTATION,
        step.row.fingerprint.map(api::reissue_request).as_deref(),
    );
}

fn withdraw(secret: &mut Draft) {
    secret.annotate(api::REISSUE_ANNOTATION, None);
}

impl Swaps<'_> {
    /// Polls the Secrets in `state` until none is left, or none has left it for `timeout`.
    async fn wait_out(&mut self, state: &State, timeout: Duration) -> Result<(), Error> {
        let (mut left, mut progressed) = (usize::MAX, Instant::now());
        loop {
            self.advance(state, |_, _| {}).await?;
            let remaining = self.steps.iter().filter(|(_, current)| current == state).count();
            if remaining < left {
                (left, progressed) = (remaining, Instant::now());
            }
            if remaining == 0 || progressed.elapsed() > timeout {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Reads each Secret that was in `state`, and applies `edit` if it still has its old token.
    async fn advance(
        &mut self,
        state: &State,
        edit: impl Fn(&Step, &mut Draft),
    ) -> Result<(), Error> {
        let (client, total) = (self.client, self.steps.len());
        let mut reissued = self.steps.iter().filter(|(_, state)| *state == State::Reissued).count();
        let work = async |(step, state): &mut (&Step, State)| {
            *state = match apply(client, step, &edit).await {
                Ok(next) => next,
                // A request may be standing, so this Secret has to be visited again.
                Err(error) if error.is_passing() && *state == State::Untouched => State::Requested,
                Err(error) if error.is_passing() => state.clone(),
                Err(error) => State::Failed(error.to_string()),
            };
            Ok(*state == State::Reissued)
        };
        let chosen = self.steps.iter_mut().filter(|(_, current)| current == state);
        for_each(chosen, work, |done| {
            reissued += usize::from(done);
            self.progress.update("reissuing", reissued, Some(total));
        })
        .await
    }
}

/// Each attempt reads the Secret again, so one that follows a lost reply repeats nothing.
async fn apply(
    client: &Client,
    step: &Step,
    edit: impl Fn(&Step, &mut Draft),
) -> Result<State, Error> {
    for _ in 1..ATTEMPTS {
        match attempt(client, step, &edit).await {
            Err(error) if error.is_passing() || error.code() == Some(409) => {
                sleep(POLL_INTERVAL).await
            }
            outcome => return outcome,
        }
    }
    attempt(client, step, &edit).await
}

async fn attempt(
    client: &Client,
    step: &Step,
    edit: impl Fn(&Step, &mut Draft),
) -> Result<State, Error> {
    let key = &step.row.key;
    let stored = client.get(api::SECRETS, key).await?;
    let Some(stored) =
        stored.filter(|stored| Meta::of(stored).is_ok_and(|meta| *meta.uid == *step.row.uid))
    else {
        return Ok(State::Failed("the Secret was deleted meanwhile".into()));
    };
    let (state, before) = (state_of(step, &stored)?, Draft::of(&stored)?);
    let mut after = before.clone();
    edit(step, &mut after);
    if after == before || !matches!(state, State::Untouched | State::Requested) {
        return Ok(state);
    }
    let request = Request::replace(api::SECRETS, key, &after);
    state_of(step, &protobuf::unwrap(client.call(request).await?)?)
}

fn state_of(step: &Step, stored: &[u8]) -> Result<State, Error> {
    Ok(match fingerprint_in(stored)? {
        None => State::Cleared,
        fingerprint if fingerprint != step.row.fingerprint => State::Reissued,
        _ if Meta::of(stored)?.annotation(api::REISSUE_ANNOTATION).is_some() => State::Requested,
        _ => State::Untouched,
    })
}
