//! Noticing that the API server has dropped a key, an issuer or an audience.
//!
//! That kills all tokens of a cohort at once, so one of each is reviewed at every tick. A refusal only
//! puts the others in doubt, since a tenant can forge a member. Each is then reviewed before it is
//! renewed, and the first that passes ends the doubt.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use sa_cluster::{Secret as Stored, verifier};
use sa_runtime::{Client, Error, Key};

use super::Secret;
use crate::Context;

/// A cluster has one cohort, or a few during a rotation. Any more are made up.
const MOST_SAMPLES: usize = 8;

#[derive(Default)]
pub(super) struct Cohorts {
    doubted: Mutex<HashSet<u64>>,
}

fn cohort(secret: &Secret) -> Option<u64> {
    Some(secret.facts.secret.grant()?.cohort)
}

impl Cohorts {
    pub fn doubts(&self, secret: &Secret) -> bool {
        cohort(secret).is_some_and(|cohort| self.doubted.lock().contains(&cohort))
    }

    /// Reviews one Secret of each cohort among the `eligible`, and returns those now in doubt.
    pub async fn sample(&self, context: &Context, eligible: impl Fn(&Secret) -> bool) -> Vec<Key> {
        let mut cohorts = HashMap::<u64, Vec<Key>>::new();
        for secret in context.caches.secrets.snapshot() {
            if let Some(cohort) =
                cohort(&secret).filter(|_| !context.settings.dry_run && eligible(&secret))
            {
                cohorts.entry(cohort).or_default().push(secret.key.clone());
            }
        }
        self.doubted.lock().retain(|cohort| cohorts.contains_key(cohort));
        // Both choices are random, so that no one Secret can keep the others from being sampled.
        for members in cohorts.values().take(MOST_SAMPLES) {
            let review = async {
                let key = &members[fastrand::usize(..members.len())];
                let Some((secret, stored)) = context.read_secret(key).await? else {
                    return Ok(false);
                };
                self.review(&context.client, &secret, &stored).await
            };
            if let Err(error) = review.await {
                tracing::debug!(err = %error, "could not review a renewed token");
            }
        }
        let doubted = self.doubted.lock();
        doubted.iter().filter_map(|cohort| cohorts.remove(cohort)).flatten().collect()
    }

    /// Whether the API server refuses the token. No answer counts as no refusal.
    pub async fn review(
        &self,
        client: &Client,
        secret: &Secret,
        stored: &Stored,
    ) -> Result<bool, Error> {
        // A legacy token would be stamped as used.
        let Some(cohort) = cohort(secret) else { return Ok(false) };
        let review = verifier::review(client, &stored.token(), &[]).await?;
        let is_refused = review.is_some_and(|review| review.user.is_none());
        let mut doubted = self.doubted.lock();
        if is_refused {
            doubted.insert(cohort)
        } else {
            doubted.remove(&cohort)
        };
        Ok(is_refused)
    }
}
