//! Carrying a plan out.
//!
//! Each Secret is annotated, and sa-controller-manager swaps its token in one write. A request that
//! nobody answers is taken back, and if its token is dead, the token is cleared in the same write:
//! that is all that kube-controller-manager understands.

use std::{cell::Cell, collections::HashMap, time::Duration};

use anyhow::Result;
use sa_audit::scan::{Questions, Scope, scan};
use sa_cluster::{Secret, api};
use sa_policy::Reason;
use sa_runtime::{Client, Error, for_each};
use tokio::{
    signal::unix::SignalKind,
    time::{Instant, sleep},
};

use super::{Action, NO_REVOKING, Step};
use crate::{
    commands::plan::{POLL_INTERVAL, write},
    output::{self, Progress},
    service::any_signal,
};

/// Those that end a process, and that a terminal, a shell or a supervisor may send.
const SIGNALS: [SignalKind; 7] = [
    SignalKind::hangup(),
    SignalKind::interrupt(),
    SignalKind::quit(),
    SignalKind::terminate(),
    SignalKind::alarm(),
    SignalKind::user_defined1(),
    SignalKind::user_defined2(),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It has the token that the plan was made for, and no request.
    Untouched,
    /// A request stands, or may.
    Requested,
    Cleared,
    Reissued,
    Gone,
}

type Edit<'a> = &'a dyn Fn(&Step, &mut Secret);

struct Swap<'a> {
    step: &'a Step,
    state: State,
    was_cleared: bool,
    /// The last one.
    error: Option<Error>,
}

struct Swaps<'a> {
    client: &'a Client,
    all: Vec<Swap<'a>>,
    interrupted: &'a Cell<bool>,
    progress: Progress,
}

/// Returns how many Secrets have a new token that works. `may_clear` is for when no controller of
/// ours leads.
pub(super) async fn carry_out(
    client: &Client,
    scope: &Scope,
    plan: &[Step],
    timeout: Duration,
    may_clear: bool,
) -> Result<usize> {
    let begin = |step| Swap { step, state: State::Untouched, was_cleared: false, error: None };
    let (all, interrupted) = (plan.iter().map(begin).collect(), &Cell::new(false));
    let mut swaps = Swaps { client, all, interrupted, progress: Progress::start() };
    // A signal cuts no write short: one that landed after its withdrawal would stay.
    let signal = any_signal(&SIGNALS)?;
    let listen = async {
        signal.await;
        interrupted.set(true);
        std::future::pending().await
    };
    let work = async {
        swaps.advance(State::Untouched, &request).await?;
        swaps.wait_out(State::Requested, timeout).await?;
        // A request left behind would be answered whenever a controller next starts.
        let take_back = |step: &Step, secret: &mut Secret| {
            secret.metadata.annotate(api::REISSUE_ANNOTATION, None);
            if step.action == Action::Repair && may_clear && !interrupted.get() {
                secret.set("token", "");
            }
        };
        swaps.advance(State::Requested, &take_back).await?;
        swaps.wait_out(State::Cleared, timeout).await
    };
    tokio::select! {
        done = work => done?,
        () = listen => {}
    }

    let mut verdicts = HashMap::new();
    if swaps.all.iter().any(|swap| swap.state == State::Reissued) {
        match scan(client, scope, Questions::default(), &|_, _, _| {}).await {
            Ok(found) => verdicts.extend(found.rows.into_iter().map(|row| (row.key, row.state))),
            Err(error) => output::remark(format!("incomplete: {error}")),
        }
    }
    drop(swaps.progress);
    let result = |swap: &Swap<'_>| swap.result(verdicts.get(&swap.step.row.key), interrupted.get());
    let line = |swap| {
        let result = result(swap).map_or_else(|problem| problem, |()| "reissued".into());
        vec![format!("{}:", swap.step.row.key), result]
    };
    output::results(|out| output::table(out, swaps.all.iter().map(line)))?;
    Ok(swaps.all.iter().filter(|swap| result(swap).is_ok()).count())
}

impl Swap<'_> {
    /// `verdict` is on the token that the Secret holds now.
    fn result(&self, verdict: Option<&Reason>, interrupted: bool) -> Result<(), String> {
        const CHECK_KEY: &str = "check the signing key of whatever fills token Secrets";
        Err(match (self.state, verdict, &self.error) {
            (State::Reissued, Some(Reason::Valid | Reason::Invalidated), _) => return Ok(()),
            (State::Reissued, None | Some(Reason::Unverified), _) => {
                "it has a new token, but cannot tell whether that works; run `audit`".into()
            }
            (State::Reissued, Some(reason), _) => {
                format!("its new token does not work either ({reason}); {CHECK_KEY}")
            }
            (State::Gone, ..) => "not reissued: the Secret was deleted meanwhile".into(),
            (State::Cleared, ..) => {
                "its dead token was cleared, but no controller has filled it yet".into()
            }
            (State::Requested, _, error) => format!(
                "not reissued yet, and the request may still stand{}; to cancel it, remove the \
                 annotation {}",
                error.as_ref().map_or_default(|error| format!(" ({error})")),
                api::REISSUE_ANNOTATION
            ),
            (.., Some(error)) => format!("not reissued: {error}"),
            _ if self.was_cleared => {
                format!("not reissued: it was filled with the same dead token again; {CHECK_KEY}")
            }
            _ if interrupted => "not reissued: interrupted".into(),
            _ if self.step.action != Action::Replace => {
                "not reissued: sa-controller-manager did not answer; its log says why".into()
            }
            _ => format!(
                "not reissued: sa-controller-manager did not answer, or found that {NO_REVOKING}"
            ),
        })
    }
}

fn request(step: &Step, secret: &mut Secret) {
    let request = step.row.fingerprint().map(api::fingerprint_text);
    secret.metadata.annotate(api::REISSUE_ANNOTATION, request.as_deref());
}

impl Swaps<'_> {
    /// Polls the Secrets in `state` until none is left, or none has left it for `timeout`.
    async fn wait_out(&mut self, state: State, timeout: Duration) -> Result<(), Error> {
        let (mut left, mut progressed) = (usize::MAX, Instant::now());
        while !self.interrupted.get() {
            self.advance(state, &|_, _| {}).await?;
            let remaining = self.all.iter().filter(|swap| swap.state == state).count();
            if remaining < left {
                (left, progressed) = (remaining, Instant::now());
            }
            if remaining == 0 || progressed.elapsed() > timeout {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Reads each Secret that was in `state`, and applies `edit` if it still has its old token.
    async fn advance(&mut self, state: State, edit: Edit<'_>) -> Result<(), Error> {
        let (client, interrupted, total) = (self.client, self.interrupted, self.all.len());
        let mut reissued = self.all.iter().filter(|swap| swap.state == State::Reissued).count();
        let work = async |swap: &mut Swap<'_>| {
            if state == State::Untouched && interrupted.get() {
                return Ok(false);
            }
            match write::retrying(async || attempt(client, swap.step, edit).await).await {
                Ok(next) => swap.state = next,
                // A request may have landed all the same, so this Secret has to be visited again.
                Err(error) if state == State::Untouched && error.is_transient() => {
                    (swap.state, swap.error) = (State::Requested, Some(error));
                }
                Err(error) => swap.error = Some(error),
            }
            swap.was_cleared |= swap.state == State::Cleared;
            Ok(swap.state == State::Reissued)
        };
        let chosen = self.all.iter_mut().filter(|swap| swap.state == state);
        for_each(chosen, work, |done| {
            reissued += usize::from(done);
            self.progress.update("reissuing", reissued, Some(total));
        })
        .await
    }
}

async fn attempt(client: &Client, step: &Step, edit: Edit<'_>) -> Result<State, Error> {
    let Some(mut secret) = write::read(client, &step.row).await? else { return Ok(State::Gone) };
    let state = state_of(step, &secret);
    edit(step, &mut secret);
    if state == state_of(step, &secret) || !matches!(state, State::Untouched | State::Requested) {
        return Ok(state);
    }
    Ok(state_of(step, &write::replace(client, &secret).await?))
}

fn state_of(step: &Step, secret: &Secret) -> State {
    let request = step.row.fingerprint().map(api::fingerprint_text);
    match secret.value("token") {
        [] => State::Cleared,
        token if Some(sa_jwt::fingerprint(token)) != step.row.fingerprint() => State::Reissued,
        _ if secret.metadata.annotation(api::REISSUE_ANNOTATION) == request.as_deref() => {
            State::Requested
        }
        _ => State::Untouched,
    }
}
