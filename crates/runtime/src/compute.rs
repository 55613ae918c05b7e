//! Work for the CPU, such as signing, in a process that otherwise has one thread.
//!
//! It is done in place, which is the quickest and the cheapest, in short slices between which the
//! sockets get a turn. Once it takes most of that thread's time, it spreads over the cores.

use std::{
    sync::LazyLock,
    thread::available_parallelism,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    sync::Semaphore,
    task::yield_now,
};

const SLICE: Duration = Duration::from_millis(1);
/// The part of one thread's time that the work may take, and by how much a burst may exceed that.
const SHARE: f64 = 0.7;
const BURST: Duration = Duration::from_millis(10);

/// Of the current slice.
static SPENT: tokio::sync::Mutex<Duration> = tokio::sync::Mutex::const_new(Duration::ZERO);
/// When the work so far would have ended, had it kept to its share.
static CAUGHT_UP: LazyLock<Mutex<Instant>> = LazyLock::new(|| Instant::now().into());
static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let cores = available_parallelism().map_or(1, usize::from);
    let threads = Builder::new_current_thread().max_blocking_threads(cores).build();
    let threads = threads.expect("a runtime with no drivers opens nothing");
    Pool { threads, places: Semaphore::new(4 * cores) }
});

/// One thread for each core. tokio's shared pool would start one for each piece of work.
struct Pool {
    threads: Runtime,
    /// A few for each thread, so that none idles while a result is handed back. Work that still
    /// waits for one can be cancelled.
    places: Semaphore,
}

/// Work that `is_slow` would outlast a slice, so it always goes to another thread.
pub async fn compute<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let timed = || {
        let (started, result) = (Instant::now(), work());
        let (took, mut caught_up) = (started.elapsed(), CAUGHT_UP.lock());
        *caught_up =
            (started.max(*caught_up) + took.div_f64(SHARE)).min(Instant::now() + 2 * BURST);
        (result, took)
    };
    if !is_slow {
        let mut spent = SPENT.lock().await;
        if *spent >= SLICE {
            yield_now().await;
            *spent = Duration::ZERO;
        }
        if *CAUGHT_UP.lock() < Instant::now() + BURST {
            let (result, took) = timed();
            *spent += took;
            return result;
        }
    }
    let _place = POOL.places.acquire().await;
    match POOL.threads.spawn_blocking(timed).await {
        Ok((result, _)) => result,
        Err(panicked) => std::panic::resume_unwind(panicked.into_panic()),
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::atomic::{AtomicUsize, Ordering},
        thread,
    };

    use super::*;

    #[tokio::test]
    async fn a_burst_starts_in_place_lets_another_task_run_and_then_spreads() {
        static DONE: AtomicUsize = AtomicUsize::new(0);
        let sign = || {
            thread::sleep(10 * SLICE);
            DONE.fetch_add(1, Ordering::Relaxed);
            thread::current().id()
        };
        let other = tokio::spawn(async { DONE.load(Ordering::Relaxed) });
        let threads = futures::future::join_all((0..50).map(|_| compute(false, sign))).await;
        assert_eq!((other.await.unwrap(), threads[0]), (1, thread::current().id()));
        assert!(threads.iter().any(|id| *id != threads[0]));
    }
}
