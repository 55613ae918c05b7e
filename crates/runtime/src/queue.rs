//! A work queue that never drops a key.
//!
//! A key is worked on once at a time, however often it is added. Fresh keys go first, and no
//! namespace gets all the workers. Failed keys are retried for ever, out of one budget that all queues share.
//! A queue holds keys only while it runs, so a standby accumulates nothing.

mod lanes;
mod metrics;
mod schedule;
mod shares;

use std::{
    pin::pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
    stream::FuturesUnordered,
};
pub use lanes::Lane;
use parking_lot::Mutex;
use schedule::Schedule;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until},
};

use crate::{Error, Key, Throttle};

static COMPLAINTS: LazyLock<Throttle> = LazyLock::new(|| Throttle::new(Duration::from_secs(5), 10));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    After(Duration),
}

/// A retry needs a slot, and one that fails keeps its slot for a while. Mass failure thus costs
/// ten requests a second, while recovery runs at full speed.
#[derive(Clone)]
pub struct RetryBudget(Arc<Semaphore>);

impl RetryBudget {
    const SLOTS: usize = 20;
    /// Retries that hang in one queue leave some slots for the others.
    const SLOTS_PER_QUEUE: usize = 16;
    const PENALTY: Duration = Duration::from_secs(2);

    fn penalize(slot: OwnedSemaphorePermit) {
        tokio::spawn(sleep(Self::PENALTY).map(|()| drop(slot)));
    }
}

impl Default for RetryBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(Self::SLOTS)))
    }
}

pub struct Queue {
    name: &'static str,
    workers: usize,
    backlog_in_order: AtomicBool,
    budget: RetryBudget,
    /// `None` while it is not running.
    schedule: Arc<Mutex<Option<Schedule>>>,
    added: Notify,
}

struct CloseOnDrop<'a>(&'a Mutex<Option<Schedule>>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

impl Queue {
    pub fn new(name: &'static str, workers: usize, budget: &RetryBudget) -> Self {
        let schedule = Arc::<Mutex<Option<Schedule>>>::default();
        let (measured, idle) = (schedule.clone(), Schedule::new(name, workers, false));
        metrics::export_zeroes(&[name]);
        crate::metrics::before_scrape(move || measured.lock().as_ref().unwrap_or(&idle).measure());
        let (budget, added) = (budget.clone(), Notify::new());
        Self { name, workers, backlog_in_order: false.into(), budget, schedule, added }
    }

    /// Serves the backlog as it was added, not by namespace in turn, for work that is cheaper when
    /// a namespace's keys stay together.
    pub fn keep_backlog_in_order(&self) {
        self.backlog_in_order.store(true, Ordering::Relaxed);
    }

    /// Adds keys that wait outside the queue to the depth that it reports.
    pub fn count_as_waiting(&self, outside: impl Fn() -> usize + Send + Sync + 'static) {
        let depth = metrics::DEPTH.with_label_values(&[self.name]);
        crate::metrics::before_scrape(move || depth.add(outside() as i64));
    }

    pub fn is_running(&self) -> bool {
        self.schedule.lock().is_some()
    }

    /// `size` is how many bytes working on the key will read.
    pub fn add(&self, key: Key, lane: Lane, size: u32) {
        if let Some(schedule) = &mut *self.schedule.lock() {
            schedule.add(key, lane, size);
            self.added.notify_one();
        }
    }

    /// Whether the key waits, sleeps or is being worked on.
    pub fn holds(&self, key: &Key) -> bool {
        self.schedule.lock().as_ref().is_some_and(|schedule| schedule.holds(key))
    }

    /// Whether a key that is being worked on has been added since that began.
    pub fn is_added_again(&self, key: &Key) -> bool {
        self.schedule.lock().as_ref().is_some_and(|schedule| schedule.is_added_again(key))
    }

    /// Calls `seed` to add what is already due, then works until it is dropped.
    pub async fn run<Work: Future<Output = Result<Next, Error>>>(
        &self,
        seed: impl FnOnce(),
        reconcile: impl Fn(Key) -> Work,
    ) -> ! {
        let (schedule, in_order) = (&self.schedule, self.backlog_in_order.load(Ordering::Relaxed));
        *schedule.lock() = Some(Schedule::new(self.name, self.workers, in_order));
        let _open = CloseOnDrop(schedule);
        seed();

        let mut working = FuturesUnordered::new();
        let mut retrying = 0;
        let mut slot = None;
        let mut next_slot = pin!(Fuse::terminated());
        loop {
            let mut due = None;
            if let Some(schedule) = &mut *schedule.lock() {
                due = schedule.wake();
                while let Some((key, lane)) = self
                    .open_lanes(working.len(), retrying, slot.is_some())
                    .find_map(|lane| Some((schedule.take(lane)?, lane)))
                {
                    let slot = slot.take_if(|_| lane == Lane::Retry);
                    retrying += usize::from(slot.is_some());
                    let reconcile = &reconcile;
                    working.push(async move { (reconcile(key.clone()).await, key, slot) });
                }
                if !schedule.has_waiting(Lane::Retry) {
                    slot = None;
                } else if slot.is_none() && next_slot.is_terminated() {
                    next_slot.set(self.budget.0.clone().acquire_owned().fuse());
                }
            }
            tokio::select! {
                Some((outcome, key, used)) = working.next() => {
                    retrying -= usize::from(used.is_some());
                    if let Err(error) = &outcome {
                        self.complain(&key, error);
                        used.into_iter().for_each(RetryBudget::penalize);
                    }
                    if let Some(schedule) = &mut *schedule.lock() {
                        schedule.finish(key, &outcome);
                    }
                }
                granted = &mut next_slot, if !next_slot.is_terminated() => slot = granted.ok(),
                () = self.added.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// The lanes that may start a key now, in order of precedence.
    fn open_lanes(
        &self,
        working: usize,
        retrying: usize,
        has_slot: bool,
    ) -> impl Iterator<Item = Lane> {
        let unreserved = (self.workers - self.workers.div_ceil(8)).max(1);
        let may_retry =
            has_slot && retrying < self.workers.div_ceil(2).min(RetryBudget::SLOTS_PER_QUEUE);
        [
            (working < self.workers).then_some(Lane::Fresh),
            (working < unreserved && may_retry).then_some(Lane::Retry),
            (working < unreserved).then_some(Lane::Backlog),
        ]
        .into_iter()
        .flatten()
    }

    fn complain(&self, key: &Key, error: &Error) {
        if !matches!(error, Error::NotLeader | Error::Conflict | Error::Interrupted)
            && COMPLAINTS.allows()
        {
            let (namespace, name) = (key.namespace(), key.name());
            tracing::warn!(queue = self.name, namespace, name, err = %error, "failed; will retry");
        }
    }
}

#[cfg(test)]
mod tests;
