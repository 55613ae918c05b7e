//! Doing several things at once on one thread.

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
