//! Where each key of a queue stands: waiting, being worked on, or asleep until a later time.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::Instant;

use super::{
    Next,
    lanes::{Lane, RoundRobin},
    metrics::{ADDS, DEPTH, FAILING, LONGEST, RETRIES, UNFINISHED, WAITED, WORKED},
    shares::{self, Shares},
};
use crate::{Error, Key};

/// The cap is what brings work back within seconds of a fault clearing.
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(LONGEST_BACKOFF)
    .without_max_times();

const CHRONIC_FAILURES: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting(Lane),
    /// `again` is set when the key is added meanwhile.
    Working {
        again: Option<Lane>,
        /// The size that it was started with.
        size: u32,
    },
    Asleep(Lane),
}

struct Item {
    state: State,
    /// When the state began or, if asleep, when it ends.
    at: Instant,
    failures: u8,
    /// The bytes that working on it will read.
    size: u32,
}

#[derive(Default)]
pub(super) struct Schedule {
    name: &'static str,
    items: HashMap<Key, Item>,
    /// A key that changes lanes leaves a stale entry behind, which `take` skips.
    lanes: [RoundRobin; 3],
    /// The retries of keys that keep failing. They get every other turn, so that a key which has
    /// failed once does not wait behind them all.
    chronic: RoundRobin,
    chronic_turn: bool,
    sleepers: BTreeSet<(Instant, Key)>,
    shares: Shares,
    backlog_in_order: bool,
}

impl Schedule {
    pub fn new(name: &'static str, workers: usize, backlog_in_order: bool) -> Self {
        Self { name, shares: Shares::new(workers), backlog_in_order, ..Self::default() }
    }

    pub fn add(&mut self, key: Key, lane: Lane, size: u32) {
        if let Some(item) = self.items.get_mut(&key) {
            let regrouped = shares::group(&key, size) != shares::group(&key, item.size);
            item.size = size;
            match &mut item.state {
                State::Working { again, .. } => {
                    *again = Some(again.map_or(lane, |again| again.min(lane)));
                    return;
                }
                State::Waiting(current) if *current <= lane && !regrouped => return,
                State::Asleep(Lane::Retry) if lane != Lane::Fresh => return,
                State::Asleep(_) => drop(self.sleepers.remove(&(item.at, key.clone()))),
                State::Waiting(_) => {}
            }
        }
        self.enqueue(key, lane, size);
    }

    /// Moves keys whose time has come into their lanes, and tells when the next one is due.
    pub fn wake(&mut self) -> Option<Instant> {
        while self.sleepers.first()?.0 <= Instant::now() {
            let (_, key) = self.sleepers.pop_first()?;
            if let Some(Item { state: State::Asleep(lane), size, .. }) = self.items.get(&key) {
                self.enqueue(key, *lane, *size);
            }
        }
        self.sleepers.first().map(|(due, _)| *due)
    }

    pub fn has_waiting(&self, lane: Lane) -> bool {
        !self.lanes[lane as usize].is_empty() || (lane == Lane::Retry && !self.chronic.is_empty())
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.items.contains_key(key)
    }

    pub fn is_added_again(&self, key: &Key) -> bool {
        let state = self.items.get(key).map(|item| item.state);
        matches!(state, Some(State::Working { again: Some(_), .. }))
    }

    pub fn take(&mut self, lane: Lane) -> Option<Key> {
        loop {
            let key = self.pop(lane)?;
            let Some(item) = self.items.get_mut(&key) else { continue };
            // One that has changed lanes or groups waits in the other one too.
            let has_room = self.shares.has_room(shares::group(&key, item.size));
            if item.state == State::Waiting(lane) && has_room {
                self.shares.take(&key, item.size);
                WAITED.with_label_values(&[self.name]).observe(item.at.elapsed().as_secs_f64());
                item.state = State::Working { again: None, size: item.size };
                item.at = Instant::now();
                return Some(key);
            }
        }
    }

    pub fn finish(&mut self, key: Key, outcome: &Result<Next, Error>) {
        let Some(item) = self.items.get_mut(&key) else { return };
        WORKED.with_label_values(&[self.name]).observe(item.at.elapsed().as_secs_f64());
        if let State::Working { size, .. } = item.state {
            self.shares.give_back(&key, size, item.at.elapsed());
        }
        let (failures, size) = (item.failures, item.size);
        item.failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        let (lane, delay) = match (outcome, item.state) {
            (_, State::Working { again: Some(lane), .. })
                if outcome.is_ok() || lane == Lane::Fresh =>
            {
                return self.enqueue(key, lane, size);
            }
            (Ok(Next::Done), _) => return self.forget(&key),
            (Ok(Next::After(delay)), _) => (Lane::Backlog, *delay),
            (Err(error), _) => {
                RETRIES.with_label_values(&[self.name]).inc();
                let backoff = BACKOFF.build().nth(failures.into()).unwrap_or(LONGEST_BACKOFF);
                // A slow failure is no flood, and would keep a slot of the budget from others.
                let lane =
                    if item.at.elapsed() < shares::QUICK { Lane::Retry } else { Lane::Backlog };
                (lane, backoff.max(error.retry_after().min(LONGEST_BACKOFF)))
            }
        };
        (item.state, item.at) = (State::Asleep(lane), Instant::now() + delay);
        self.sleepers.insert((item.at, key));
    }

    pub fn measure(&self) {
        let count = |matches: fn(&Item) -> bool| {
            self.items.values().filter(|item| matches(item)).count() as i64
        };
        DEPTH
            .with_label_values(&[self.name])
            .set(count(|item| matches!(item.state, State::Waiting(_))));
        FAILING.with_label_values(&[self.name]).set(count(|item| item.failures > 0));
        let working =
            self.items.values().filter(|item| matches!(item.state, State::Working { .. }));
        let seconds = working.map(|item| item.at.elapsed().as_secs_f64());
        UNFINISHED
            .with_label_values(&[self.name])
            .set(seconds.clone().fold(0., |sum, seconds| sum + seconds));
        LONGEST.with_label_values(&[self.name]).set(seconds.fold(0., f64::max));
    }

    fn pop(&mut self, lane: Lane) -> Option<Key> {
        let usual = &mut self.lanes[lane as usize];
        let has_room = |group: &str| self.shares.has_room(group);
        if lane != Lane::Retry {
            return usual.pop(has_room, self.backlog_in_order && lane == Lane::Backlog);
        }
        self.chronic_turn = !self.chronic_turn;
        let (first, second) =
            if self.chronic_turn { (&mut self.chronic, usual) } else { (usual, &mut self.chronic) };
        first.pop(has_room, false).or_else(|| second.pop(has_room, false))
    }

    fn enqueue(&mut self, key: Key, lane: Lane, size: u32) {
        ADDS.with_label_values(&[self.name]).inc();
        let failures = self.items.get(&key).map_or(0, |item| item.failures);
        let item = Item { state: State::Waiting(lane), at: Instant::now(), failures, size };
        self.items.insert(key.clone(), item);
        let is_chronic = lane == Lane::Retry && failures >= CHRONIC_FAILURES;
        let waiting = if is_chronic { &mut self.chronic } else { &mut self.lanes[lane as usize] };
        waiting.push(shares::group(&key, size), key.clone());
    }

    fn forget(&mut self, key: &Key) {
        self.items.remove(key);
        // Gives back the tables that a large backlog grew.
        if self.items.is_empty() && self.items.capacity() > 256 {
            (self.items, self.lanes, self.chronic) = Default::default();
        }
    }
}
