//! How the commands write to the Secrets of a plan. Each write is conditional on the version read.

use std::{cell::RefCell, collections::HashSet};

use sa_audit::scan::Row;
use sa_cluster::{Secret, api};
use sa_runtime::{Client, Error, Key, for_each, for_each_listed, is_worth_a_list};
use tokio::time::sleep;

use super::{POLL_INTERVAL, Plan};
use crate::output::Progress;

const ATTEMPTS: usize = 5;

type Change<'a> = &'a dyn Fn(&Row, &mut Secret) -> Result<(), Error>;

impl Plan {
    /// Writes each pending row's Secret back as `change` leaves it. Only a failure is a result.
    pub async fn edit(&mut self, change: Change<'_>) {
        let written = self.edit_from_a_list(change).await;
        let edit = async |client: &Client, row: &Row| {
            let mut secret = read(client, row)
                .await?
                .ok_or(Error::Other("the Secret was deleted meanwhile".into()))?;
            change(row, &mut secret)?;
            replace(client, &secret).await.map(|_| None)
        };
        self.each_except(&written, edit).await;
    }

    /// Runs `work` on each pending row. It may give that row its result.
    pub async fn each(
        &mut self,
        work: impl AsyncFn(&Client, &Row) -> Result<Option<String>, Error>,
    ) {
        self.each_except(&HashSet::new(), work).await;
    }

    /// Saves a large plan a GET for each Secret, and returns those that it wrote. Whatever fails here
    /// is tried again on a live read, which also reports the cause.
    async fn edit_from_a_list(&self, change: Change<'_>) -> HashSet<Key> {
        let (total, written) = (self.pending().count(), RefCell::new(HashSet::new()));
        if self.is_named() || !is_worth_a_list(total, self.scanned) {
            return written.take();
        }
        let progress = Progress::start();
        let edit = async |mut secret: Secret| {
            if let Some(row) = self.found.row(&secret.metadata.key())
                && !self.results.contains_key(&row.key)
                && row.secret.is(&secret)
                && change(row, &mut secret).is_ok()
                && replace(&self.client, &secret).await.is_ok()
            {
                written.borrow_mut().insert(row.key.clone());
                progress.update("writing", written.borrow().len(), Some(total));
            }
        };
        let _ = for_each_listed(&self.client, &self.scope.collection(), edit).await;
        written.take()
    }

    async fn each_except(
        &mut self,
        done: &HashSet<Key>,
        work: impl AsyncFn(&Client, &Row) -> Result<Option<String>, Error>,
    ) {
        let (progress, total, mut results) =
            (Progress::start(), self.pending().count(), Vec::new());
        let run = async |row: &Row| {
            Ok((row.key.clone(), retrying(async || work(&self.client, row).await).await))
        };
        let note = |result| {
            results.push(result);
            progress.update("writing", done.len() + results.len(), Some(total));
        };
        let rows = self.pending().filter(|row| !done.contains(&row.key));
        let _never_fails = for_each(rows, run, note).await;
        for (key, result) in results {
            let result = result.map_err(|error| format!("failed: {error}")).transpose();
            self.results.extend(result.map(|result| (key, result)));
        }
    }
}

/// `None` if the row's Secret is gone, or another has taken its name.
pub async fn read(client: &Client, row: &Row) -> Result<Option<Secret>, Error> {
    Ok(client.get(api::SECRETS, &row.key).await?.filter(|stored| row.secret.is(stored)))
}

/// Returns the Secret as it was stored.
pub async fn replace(client: &Client, secret: &Secret) -> Result<Secret, Error> {
    let key = secret.metadata.key();
    let api = client.api(api::SECRETS, key.namespace());
    Ok(api.replace(key.name(), &Default::default(), secret).await?)
}

/// `attempt` must read before it writes, so that one after a lost reply repeats nothing.
pub async fn retrying<T>(attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.is_transient() || error.code() == Some(409) => {
                sleep(POLL_INTERVAL).await
            }
            outcome => return outcome,
        }
    }
    attempt().await
}
