//! kube-runtime's `watcher`, wrapped once.
//!
//! By itself it has no fallback from streaming lists, retries a refused watch at the same version
//! for ever, loops hot on an empty reply, and gives no sign when it reconnects. So any error drops
//! it for a new one, which lists again, and a layer under its client follows each watch request.

use std::{pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, TryStreamExt, ready, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Cache;
use crate::{
    Client, Collection, Error, Facts, Throttle,
    client::{PAGE_SIZE, Reply, Request, Role, Stack},
    metrics,
};

/// Capped low, because work resumes only as soon as the watches do.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3);
/// A longer gap between two watches could hide a restore of etcd, so it ends with a new list.
const LONGEST_GAP: Duration = Duration::from_secs(4);
/// A watch that ends sooner, and with no event, counts as failed at the third time in a row.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A server that does not know streaming lists may take one for a plain watch, and never end it.
const LONGEST_STREAMING_SILENCE: Duration = Duration::from_secs(10);

crate::families! {
    UP: IntGaugeVec("sa_controller_manager_watch_up", ["cache"], "Whether the cache is following the API server.");
    LISTS: IntCounterVec("sa_controller_manager_lists_total", ["cache"], "Full lists read into the cache.");
    ERRORS: IntCounterVec("sa_controller_manager_watch_errors_total", ["cache"], "Lists and watches that failed.");
}

#[derive(Default)]
pub(super) struct State(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    listed: bool,
    between_watches_since: Option<Instant>,
    empty_watches: u8,
}

impl State {
    pub fn is_watching(&self) -> bool {
        matches!(*self.0.lock(), Progress { listed: true, between_watches_since: None, .. })
    }
}

pub(super) async fn run<F: Facts>(cache: &Cache<F>, client: &Client) -> ! {
    let (name, state, link) = (cache.name, cache.feed.clone(), client.link());
    let (up, errors) = (UP.with_label_values(&[name]), ERRORS.with_label_values(&[name]));
    metrics::before_scrape(move || up.set(state.is_watching().into()));
    let Collection { kind, namespace, fields, .. } = &cache.collection;
    let api = kube::Api::all_with(observed(client, cache.feed.clone()), kind).constrain(namespace);
    let pages = watcher::Config { field_selector: fields.clone(), ..Default::default() }
        .page_size(PAGE_SIZE);

    let (mut backoff, complaints) = (BACKOFF.build(), Throttle::new(Duration::from_secs(30), 1));
    let mut may_stream = true;
    loop {
        link.up().await;
        let (started, config) = (Instant::now(), pages.clone());
        let events =
            watcher(api.clone(), if may_stream { config.streaming_lists() } else { config });
        let error = tokio::select! {
            error = consume(cache, events, may_stream) => error,
            () = link.next_reset() => Some(Error::Interrupted),
        };
        let had_listed = std::mem::take(&mut *cache.feed.0.lock()).listed;
        // Some servers refuse a streaming list, and some fail it when their etcd is too old.
        let is_unsupported = |error: &Error| matches!(error.code(), Some(400 | 422 | 500));
        let Some(error) = error.filter(|error| had_listed || !may_stream || !is_unsupported(error))
        else {
            tracing::debug!(cache = name, "listing in pages, since streaming failed");
            may_stream = false;
            continue;
        };
        // etcd may have been restored meanwhile.
        if had_listed {
            link.interrupt();
        }
        if error.code() != Some(410) && !matches!(error, Error::Interrupted) {
            errors.inc();
            cache.pending.send_modify(|why| *why = why.take().map(|_| error.to_string()));
            if complaints.allows() {
                tracing::warn!(cache = name, err = %error, "cannot follow the API server; retrying");
            }
        }
        if had_listed && started.elapsed() >= SHORTEST_WATCH {
            backoff = BACKOFF.build();
        }
        let asked_for = error.retry_after().min(LONGEST_RETRY_AFTER);
        sleep(backoff.next().unwrap_or_default().max(asked_for)).await;
    }
}

/// Ends with the error that calls for a new list, or with none if a streaming list has stalled.
async fn consume<F: Facts>(
    cache: &Cache<F>,
    events: impl futures::Stream<Item = watcher::Result<Event<F::Source>>>,
    mut is_streaming_list: bool,
) -> Option<Error> {
    let mut events = pin!(events.map_err(|error| match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        watcher::Error::NoResourceVersion => Error::NotAList,
    }));
    loop {
        let event = tokio::select! {
            biased;
            event = events.next() => event?,
            () = sleep(LONGEST_STREAMING_SILENCE), if is_streaming_list => return None,
        };
        match event {
            Ok(Event::InitDone) => {
                LISTS.with_label_values(&[cache.name]).inc();
                (cache.feed.0.lock().listed, is_streaming_list) = (true, false);
                cache.apply(Event::InitDone);
            }
            Ok(event) => cache.apply(event),
            // The server is there, and a list would only add to its load.
            Err(error) if error.code() == Some(429) && cache.feed.0.lock().listed => {
                ERRORS.with_label_values(&[cache.name]).inc();
                cache.feed.0.lock().between_watches_since.get_or_insert_with(Instant::now);
                sleep(error.retry_after().clamp(SHORTEST_WATCH, LONGEST_RETRY_AFTER)).await;
            }
            Err(error) => return Some(error),
        }
    }
}

/// A client that notes in `state` when its watches begin and end.
fn observed(client: &Client, state: Arc<State>) -> kube::Client {
    let stack = client.stack.clone();
    let send = move |request| send_observed(stack.clone(), state.clone(), request);
    kube::Client::new(tower::service_fn(send), "")
}

async fn send_observed(
    stack: Arc<Stack>,
    state: Arc<State>,
    request: Request,
) -> Result<Reply, Error> {
    if request.extensions().get() != Some(&"watch") {
        return stack.send(Role::Ordinary, request).await;
    } else if state.0.lock().empty_watches >= 3 {
        return Err(Error::Other("the API server ends each watch at once".into()));
    }
    let reply = stack.clone().send(Role::Ordinary, request).await?;
    if state.0.lock().between_watches_since.take().is_some_and(|end| end.elapsed() > LONGEST_GAP) {
        return Err(Error::Interrupted);
    }
    // The heartbeat vouches only for the newest connection, so the watch moves there.
    let (next_connection, listing) = (stack.link.next_connection(), state.clone());
    let superseded = async move {
        next_connection.await;
        while !listing.0.lock().listed {
            sleep(SHORTEST_WATCH).await;
        }
    };
    let mut frames = BodyStream::new(reply.into_body()).take_until(superseded).boxed();
    let (opened, mut is_empty) = (Instant::now(), true);
    let frames = stream::poll_fn(move |context| {
        let frame = ready!(frames.poll_next_unpin(context));
        if let Some(Ok(frame)) = &frame {
            is_empty &= frame.data_ref().is_none_or(|data| data.is_empty());
        } else if frame.is_none() {
            let (mut progress, was_brief) = (state.0.lock(), opened.elapsed() < SHORTEST_WATCH);
            progress.empty_watches =
                if is_empty && was_brief { progress.empty_watches + 1 } else { 0 };
            progress.between_watches_since = Some(Instant::now());
        }
        frame.into()
    });
    Ok(Reply::new(StreamBody::new(frames.fuse()).boxed_unsync()))
}
