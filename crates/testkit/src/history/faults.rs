//! The faults of a random history, one or two at a time.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use fastrand::Rng;
use serde_json::Value;

use super::{Rig, replica};
use crate::{
    api::LEASES,
    control_plane::ACCOUNT,
    process::Signal,
    proxy::{Call, Fault, Rule},
};

impl Rig<'_> {
    pub(super) fn disturb(&mut self, seed: u64, finished: &AtomicBool) {
        let mut rng = Rng::with_seed(seed);
        while !finished.load(Ordering::Relaxed) {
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
                4 if rng.bool() => self.proxy.black_hole_connections(),
                _ => {}
            }
            sleep(Duration::from_millis(rng.u64(100..900)));
        }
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
