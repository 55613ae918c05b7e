//! The right to write, which ends by itself unless it is extended.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// Checked against the monotonic clock at each use, so a process that was paused past its deadline
/// knows it at once, with no timer or request having run.
#[derive(Clone)]
pub struct Authority(watch::Sender<Option<Instant>>);

impl Authority {
    pub fn none() -> Self {
        Self(watch::Sender::new(None))
    }

    /// For running without an election.
    pub fn grant_unlimited(&self) {
        self.extend_to(Instant::now() + Duration::from_secs(100 * 365 * 86_400));
    }

    pub fn is_held(&self) -> bool {
        self.0.borrow().is_some_and(|deadline| Instant::now() < deadline)
    }

    pub async fn gained(&self) {
        let mut changes = self.0.subscribe();
        while !self.is_held() {
            let _ = changes.changed().await;
        }
    }

    pub async fn lost(&self) {
        let mut changes = self.0.subscribe();
        while self.is_held() {
            let deadline = self.0.borrow().unwrap_or_else(Instant::now);
            tokio::select! {
                () = sleep_until(deadline) => {}
                _ = changes.changed() => {}
            }
        }
    }

    pub fn revoke(&self) {
        self.0.send_replace(None);
    }

    pub(super) fn extend_to(&self, deadline: Instant) {
        self.0.send_replace(Some(deadline));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_ends_at_its_latest_deadline_with_no_help() {
        let (authority, start) = (Authority::none(), Instant::now());
        assert!(!authority.is_held());
        authority.extend_to(start + Duration::from_secs(10));
        let renewal = async {
            sleep_until(start + Duration::from_secs(2)).await;
            authority.extend_to(start + Duration::from_secs(12));
        };
        tokio::join!(authority.lost(), renewal);
        assert_eq!(start.elapsed(), Duration::from_secs(12));
        assert!(!authority.is_held());
    }
}
