//! Signing in short slices, between which the sockets get a turn.
//!
//! Otherwise no reply leaves until every call that has arrived is signed, and the API server stands
//! idle meanwhile.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

const SLICE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Slices {
    spent: Mutex<Duration>,
}

impl Slices {
    pub async fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut spent = self.spent.lock().await;
        if *spent >= SLICE {
            tokio::task::yield_now().await;
            *spent = Duration::ZERO;
        }
        let started = Instant::now();
        let result = work();
        *spent += started.elapsed();
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    #[tokio::test]
    async fn another_task_runs_in_the_middle_of_a_burst() {
        let (slices, done) = (Slices::default(), Arc::new(AtomicUsize::new(0)));
        let sign = || {
            std::thread::sleep(SLICE);
            done.fetch_add(1, Ordering::Relaxed);
        };
        let counter = done.clone();
        let other = tokio::spawn(async move { counter.load(Ordering::Relaxed) });
        futures::future::join_all((0..8).map(|_| slices.run(sign))).await;
        assert_eq!(other.await.unwrap(), 1);
    }
}
