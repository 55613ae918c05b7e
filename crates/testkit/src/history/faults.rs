//! The faults of a random history, one or two at a time.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use parking_lot::RwLock;
use serde_json::Value;

use super::{Rig, replica};
use crate::{
    api::LEASES,
    control_plane::ACCOUNT,
    process::Signal,
    proxy::{Call, Fault, Rule},
};

impl Rig<'_> {
    pub(super) fn disturb(&mut self, seed: u64, finished: &AtomicBool, outage: &RwLock<()>) {
        let mut rng = Rng::with_seed(seed);
        // Every other round saves etcd, and later restores it.
        let mut stops_left = if seed.is_multiple_of(2) { 2 } else { 0 };
        let mut next_stop = Instant::now() + Duration::from_millis(rng.u64(300..1200));
        while stops_left > 0 || !finished.load(Ordering::Relaxed) {
            let _rules = Vec::from_iter((0..rng.usize(..3)).map(|_| self.network_fault(&mut rng)));
            let victim = rng.usize(..2);
            match rng.u8(..20) {
                0 | 1 if self.crashes => self.replicas[victim] = replica(self.plane, &self.proxy),
                2 => {
                    self.replicas[victim].signal(Signal::STOP);
                    sleep(Duration::from_millis(rng.u64(..4000)));
                    self.resumptions.push(chrono::Utc::now());
                    self.replicas[victim].signal(Signal::CONT);
                }
                3 => drop(self.plane.api.request(
                    "DELETE",
                    &LEASES.path("kube-system", ACCOUNT),
                    &Value::Null,
                )),
                5 if self.crashes => {
                    let successor = replica(self.plane, &self.proxy);
                    std::mem::replace(&mut self.replicas[victim], successor).stop();
                }
                6 | 7 => {
                    let _stalled = self.second.etcd_link.stall();
                    sleep(Duration::from_millis(rng.u64(..8000)));
                }
                4 if rng.bool() => self.proxy.black_hole_connections(),
                _ => {}
            }
            sleep(Duration::from_millis(rng.u64(100..900)));
            if stops_left > 0 && Instant::now() >= next_stop {
                stops_left -= 1;
                self.save_or_restore(stops_left > 0, outage);
                next_stop = Instant::now() + Duration::from_millis(rng.u64(300..1200));
            }
        }
    }

    fn save_or_restore(&mut self, save: bool, outage: &RwLock<()>) {
        // Work is refused first: it is then left undone, and a killed server logs nothing in flight.
        let _refused = self.proxy.on(Call::is_work, Fault::Reply(503, "stopping".into()));
        sleep(Duration::from_millis(300));
        let _users_wait = outage.write();
        sleep(Duration::from_millis(700));
        self.second.stop();
        self.plane.stop_api_server();
        self.rollback.push(chrono::Utc::now());
        if save {
            self.plane.snapshot()
        } else {
            self.plane.restore()
        }
        self.second.start(self.plane);
    }

    fn network_fault(&self, rng: &mut Rng) -> Rule {
        let watched = [
            "serviceaccounts",
            "serviceaccounts",
            "secrets",
            "secrets",
            "namespaces",
            "configmaps",
        ];
        let resource = watched[rng.usize(..watched.len())];
        match rng.u8(..8) {
            0..3 => self.proxy.each("watch", resource, Fault::Lag),
            3 | 4 => self.proxy.each("watch", resource, Fault::Gap),
            5 => self.proxy.on(Call::is_work, Fault::LoseReply),
            6 => self.proxy.on(
                move |call| call.resource == resource,
                Fault::Reply(404, "no such route".into()),
            ),
            _ => self
                .proxy
                .on(|_| true, Fault::Reply([429, 500, 503][rng.usize(..3)], "try later".into())),
        }
    }
}
