//! A token bucket, for requests, Events and repeated log lines.

use std::{num::NonZeroU32, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};

pub struct Throttle {
    bucket: DefaultDirectRateLimiter,
    /// The bucket wakes its waiters in no order; this lock is fair.
    line: tokio::sync::Mutex<()>,
}

impl Throttle {
    /// Allows `burst` at once, and one more every `interval`.
    pub fn new(interval: Duration, burst: u32) -> Self {
        let quota = Quota::with_period(interval).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        let burst = NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN);
        Self { bucket: RateLimiter::direct(quota.allow_burst(burst)), line: Default::default() }
    }

    pub fn allows(&self) -> bool {
        self.bucket.check().is_ok()
    }

    pub async fn wait(&self) {
        let _first_in_line = self.line.lock().await;
        while let Err(refusal) = self.bucket.check() {
            tokio::time::sleep(refusal.wait_time_from(self.bucket.clock().now())).await;
        }
    }
}
