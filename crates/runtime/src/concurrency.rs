//! Doing several things at once on one thread.

use futures::{StreamExt, future::join, stream};
use tokio::sync::mpsc;

use crate::{Client, Collection, Error, Slim};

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

/// Runs `work` on each object of a list, several at once. The list stays a page ahead of the work.
pub async fn for_each_listed<T: Slim>(
    client: &Client,
    collection: &Collection,
    work: impl AsyncFn(T),
) -> Result<(), Error> {
    let (sender, mut receiver) = mpsc::channel(AT_ONCE);
    let list = client.list_slowly(collection, async move |object| drop(sender.send(object).await));
    let objects = stream::poll_fn(|context| receiver.poll_recv(context));
    join(list, objects.for_each_concurrent(AT_ONCE, |object| work(object))).await.0
}
