//! Doing several things at once on one thread, and slow things off it.

use futures::{StreamExt, stream};

use crate::Error;

const AT_ONCE: usize = 16;

/// Runs `work` on each item, several at once, and stops at the first error.
pub async fn for_each<T, R, Work: Future<Output = Result<R, Error>>>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Work,
    mut done: impl FnMut(R),
) -> Result<(), Error> {
    let mut results = stream::iter(items).map(work).buffer_unordered(AT_ONCE);
    while let Some(result) = results.next().await {
        done(result?);
    }
    Ok(())
}

/// Runs `work` on another thread, for work that is slow enough to hold up this one.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(cancelled) if cancelled.is_cancelled() => std::future::pending().await,
        Err(panicked) => std::panic::resume_unwind(panicked.into_panic()),
    }
}
