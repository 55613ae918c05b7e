//! Fewer wake-ups under a steady stream of work.
//!
//! Waking for one reply or watch event costs more than handling it. So while several keys are
//! being worked on, the thread pauses to let a few gather, which holds up all that it does by that
//! much. It does not while any key is waiting to start, since that would cost throughput.

use std::{cell::Cell, time::Duration};

/// This many keys being worked on make a stream.
const STREAM: usize = 4;
const PAUSE: Duration = Duration::from_millis(5);

thread_local! {
    /// The sum over this thread's queues.
    static TOTAL: Cell<Load> = Cell::default();
}

#[derive(Clone, Copy, Default)]
struct Load {
    working: usize,
    queues_behind: usize,
}

/// One running queue's part of the total, withdrawn when it is dropped.
#[derive(Default)]
pub(super) struct Share(Load);

impl Share {
    pub fn report(&mut self, working: usize, is_behind: bool) {
        let new = Load { working, queues_behind: is_behind.into() };
        let (old, total) = (std::mem::replace(&mut self.0, new), TOTAL.get());
        TOTAL.set(Load {
            working: total.working + new.working - old.working,
            queues_behind: total.queues_behind + new.queues_behind - old.queues_behind,
        });
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.report(0, false);
    }
}

pub(super) fn may_pause() -> bool {
    let Load { working, queues_behind } = TOTAL.get();
    working >= STREAM && queues_behind == 0
}

/// For the runtime to call when the thread has nothing left to run.
pub fn let_events_gather() {
    if may_pause() {
        std::thread::sleep(PAUSE);
    }
}
