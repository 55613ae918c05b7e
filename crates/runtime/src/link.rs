//! What is known about a client's way to the cluster.
//!
//! After any break in it, the cluster may be another: etcd may have been restored meanwhile. An open
//! connection proves little either, since an API server that has lost etcd keeps its watches open
//! and silent. The [heartbeat](crate::heartbeat) finds those.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// A stretch of time with no break. What was witnessed in one is no proof in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch(u64);

#[derive(Clone, Default)]
pub struct Link(watch::Sender<State>);

#[derive(Clone, Copy, Default)]
struct State {
    epoch: Epoch,
    connections: u64,
    resets: u64,
    reconnects: u64,
    down_since: Option<Instant>,
}

impl Link {
    pub fn epoch(&self) -> Epoch {
        self.0.borrow().epoch
    }

    /// Ends the epoch.
    pub fn interrupt(&self) {
        self.0.send_modify(|state| state.epoch.0 += 1);
    }

    /// For how long the server has been known not to answer from etcd.
    pub fn downtime(&self) -> Option<Duration> {
        self.0.borrow().down_since.map(|since| since.elapsed())
    }

    pub(crate) fn set_up(&self, up: bool) {
        self.0.send_modify(|state| {
            state.down_since = (!up).then(|| state.down_since.unwrap_or_else(Instant::now));
        });
    }

    pub(crate) fn note_connection(&self) {
        self.interrupt();
        self.0.send_modify(|state| state.connections += 1);
    }

    /// Has the next request open a new connection, which behind a balancer may reach another server.
    pub(crate) fn reconnect(&self) {
        self.0.send_modify(|state| state.reconnects += 1);
    }

    /// The same, and gives up every request and watch on the old one.
    pub(crate) fn reset(&self) {
        self.interrupt();
        self.reconnect();
        self.0.send_modify(|state| state.resets += 1);
    }

    pub(crate) fn reconnects(&self) -> u64 {
        self.0.borrow().reconnects
    }

    pub(crate) fn up(&self) -> impl Future<Output = ()> + use<> {
        self.until(|_, now| now.down_since.is_none())
    }

    pub(crate) fn next_break(&self) -> impl Future<Output = ()> + use<> {
        self.until(|then, now| then.epoch != now.epoch)
    }

    pub(crate) fn next_reset(&self) -> impl Future<Output = ()> + use<> {
        self.until(|then, now| then.resets != now.resets)
    }

    pub(crate) fn next_connection(&self) -> impl Future<Output = ()> + use<> {
        self.until(|then, now| then.connections != now.connections)
    }

    /// `reached` is given the state at the time of this call, and the current one.
    fn until(&self, reached: fn(&State, &State) -> bool) -> impl Future<Output = ()> + use<> {
        let (link, then) = (self.clone(), *self.0.borrow());
        async move { drop(link.0.subscribe().wait_for(|now| reached(&then, now)).await) }
    }
}
