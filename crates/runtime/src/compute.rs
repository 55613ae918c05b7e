//! Work for the CPU, such as signing, in a process that otherwise has one thread.
//!
//! A lone job runs in place, which is the quickest. Once jobs come faster than that thread should
//! take them, they spread over the cores, and it goes on serving its sockets.

use std::{
    sync::LazyLock,
    thread::available_parallelism,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking};

/// A job that is shorter than this costs more to hand over than to do.
const TRIVIAL: Duration = Duration::from_micros(100);

/// Two for each core, so that none idles while a result is handed back.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| 2 * available_parallelism().map_or(1, usize::from));
static FREE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*THREADS));
/// When the last job ended, and how long it took.
static LAST: Mutex<Option<(Instant, Duration)>> = Mutex::new(None);

/// Work that `is_slow` would hold up the sockets even by itself.
pub async fn compute<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let timed = || {
        let (started, result) = (Instant::now(), work());
        *LAST.lock() = Some((Instant::now(), started.elapsed()));
        result
    };
    let is_burst = |(ended, took): (Instant, Duration)| {
        took > TRIVIAL && (ended.elapsed() < took || FREE.available_permits() < *THREADS)
    };
    if !is_slow && !LAST.lock().is_some_and(is_burst) {
        return timed();
    }
    let _thread = FREE.acquire().await;
    match spawn_blocking(timed).await {
        Ok(result) => result,
        Err(cancelled) if cancelled.is_cancelled() => std::future::pending().await,
        Err(panicked) => std::panic::resume_unwind(panicked.into_panic()),
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[tokio::test]
    async fn the_first_job_of_a_burst_runs_in_place_and_later_ones_elsewhere() {
        let sign = || {
            thread::sleep(Duration::from_millis(50));
            thread::current().id()
        };
        let threads = futures::future::join_all((0..8).map(|_| compute(false, sign))).await;
        let here = thread::current().id();
        assert!(threads[0] == here && threads[7] != here);
    }
}
