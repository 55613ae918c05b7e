//! Deciding on a token Secret and writing it: first on the version in the cache, and once more on a
//! live read if that one is not at hand whole, or proves stale.

use sa_cluster::Secret as Stored;
use sa_runtime::{Error, Facts, Next, Object, ReadAhead};

use crate::{Context, TrackedSecret, writer::Outcome};

type Secret = Object<TrackedSecret>;

/// The end of one attempt on one version of a Secret.
pub(crate) enum Step {
    Finished(Next),
    Written,
    ReadLive,
}

impl Context {
    /// For an `attempt` that may get by on the facts alone.
    pub async fn attempt_on(
        &self,
        cached: &Secret,
        ahead: &ReadAhead<TrackedSecret>,
        attempt: impl AsyncFn(&Secret, Option<Stored>) -> Result<Step, Error>,
    ) -> Result<Next, Error> {
        let mut step = attempt(cached, ahead.take(cached).or_else(|| cached.facts.body())).await?;
        if let Step::ReadLive = step {
            // If it is gone or replaced, the watch will say so.
            let live = self.read_secret(&cached.key).await?;
            let Some((mut live, stored)) = live.filter(|(live, _)| live.uid == cached.uid) else {
                return Ok(Next::Done);
            };
            // What was witnessed of one account says nothing of another.
            if live.facts.account == cached.facts.account {
                live.facts.inherit(&cached.facts);
            }
            step = attempt(&live, Some(stored)).await?;
        }
        match step {
            Step::Finished(next) => Ok(next),
            Step::Written => {
                cached.mark_outdated();
                Ok(Next::Done)
            }
            Step::ReadLive => Err(Error::Conflict),
        }
    }

    /// For a `change` that needs the whole Secret.
    pub async fn change_secret(
        &self,
        cached: &Secret,
        ahead: &ReadAhead<TrackedSecret>,
        change: impl AsyncFn(&Secret, Stored) -> Result<Outcome, Error>,
    ) -> Result<Next, Error> {
        let attempt = async |secret: &Secret, stored: Option<Stored>| {
            let Some(stored) = stored else { return Ok(Step::ReadLive) };
            Ok(match change(secret, stored).await? {
                Outcome::Stale => Step::ReadLive,
                Outcome::Done(_) if secret.is_outdated() => Step::Written,
                Outcome::Done(_) => Step::Finished(Next::Done),
            })
        };
        self.attempt_on(cached, ahead, attempt).await
    }
}
