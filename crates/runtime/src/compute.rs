//! Work for the CPU, such as signing, on a thread that also serves sockets.
//!
//! It is done in short slices, between which the sockets get a turn. Otherwise nothing is sent until
//! a whole burst is signed, and the API server stands idle meanwhile.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

const SLICE: Duration = Duration::from_millis(1);

/// Of the current slice.
static SPENT: Mutex<Duration> = Mutex::const_new(Duration::ZERO);

/// Work that `is_slow` would outlast a slice, so it goes to another thread.
pub async fn compute<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if is_slow {
        return match tokio::task::spawn_blocking(work).await {
            Ok(result) => result,
            Err(cancelled) if cancelled.is_cancelled() => std::future::pending().await,
            Err(panicked) => std::panic::resume_unwind(panicked.into_panic()),
        };
    }
    let mut spent = SPENT.lock().await;
    if *spent >= SLICE {
        tokio::task::yield_now().await;
        *spent = Duration::ZERO;
    }
    let started = Instant::now();
    let result = work();
    *spent += started.elapsed();
    result
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn another_task_runs_in_the_middle_of_a_burst() {
        static DONE: AtomicUsize = AtomicUsize::new(0);
        let sign = || {
            std::thread::sleep(SLICE);
            DONE.fetch_add(1, Ordering::Relaxed);
        };
        let other = tokio::spawn(async { DONE.load(Ordering::Relaxed) });
        futures::future::join_all((0..8).map(|_| compute(false, sign))).await;
        assert_eq!(other.await.unwrap(), 1);
    }
}
