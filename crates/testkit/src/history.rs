//! Random histories: seeded user operations in namespaces of their own, under seeded faults, judged
//! by the API server's audit log as well as by the end state.
//!
//! A seed fixes the operations and the faults. How they interleave is up to the machine.

mod faults;
mod invariants;
mod operations;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use chrono::{DateTime, Utc};
pub use operations::{Operation, operations, unsettled};
use parking_lot::RwLock;

use crate::{
    ControlPlane, Controller,
    api::{EVENTS, NAMESPACES},
    control_plane::SecondServer,
    controller::{QUICK_CLEANER, QUICK_LEASE, assert_no_credential},
    objects::{days_ago, named, track_since},
    proxy::{Fault, Proxy, Rule},
    stock, wait,
};

const OPERATIONS: usize = 40;

/// Two replicas behind a fault proxy, which spreads their connections over two audited API servers.
pub struct Rig<'a> {
    plane: &'a ControlPlane,
    pub replicas: [Controller; 2],
    proxy: Proxy,
    second: SecondServer,
    _balancing: Rule,
    resumptions: Vec<DateTime<Utc>>,
    /// When etcd was saved in this round, and when it was restored.
    rollback: Vec<DateTime<Utc>>,
    /// Off when the replicas' memory is being followed.
    pub crashes: bool,
}

/// Names the seed if the work that it guards panics.
struct SeedOnFailure(u64);

impl Drop for SeedOnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "the failing round has seed {0}; replay it with `make soak SOAK='--seed {0}'`",
                self.0
            );
        }
    }
}

impl<'a> Rig<'a> {
    pub fn start(plane: &'a ControlPlane) -> Self {
        track_since(&plane.api, &days_ago(1000));
        let (proxy, second) = (Proxy::start(plane), plane.second_server());
        Self {
            _balancing: proxy.on(|call| call.connection % 3 == 0, Fault::Divert(second.port)),
            second,
            rollback: Vec::new(),
            replicas: [(); 2].map(|()| replica(plane, &proxy).ready()),
            plane,
            proxy,
            resumptions: Vec::new(),
            crashes: true,
        }
    }

    /// Runs `histories` side by side under one sequence of faults, and checks every invariant.
    pub fn round(&mut self, seed: u64, histories: u64) {
        let _seed = SeedOnFailure(seed);
        let (plane, audit) = (self.plane, self.plane.audit_from_now());
        let namespaces =
            Vec::from_iter((0..histories).map(|index| format!("history-{seed}-{index}")));
        namespaces
            .iter()
            .for_each(|namespace| drop(plane.api.create(NAMESPACES, "", &named(namespace))));
        // In the rounds that do not restore etcd, which the stock controllers would not survive.
        let _stock =
            (!seed.is_multiple_of(2)).then(|| stock::start(plane, &stock::RATE_LIMIT_LIFTED));
        let (finished, outage) = (AtomicBool::new(false), &RwLock::new(()));
        thread::scope(|scope| {
            scope.spawn(|| self.disturb(seed, &finished, outage));
            let users = namespaces.iter().zip(0..).map(|(namespace, index)| {
                scope.spawn(move || {
                    act(plane, namespace, seed.wrapping_mul(1000).wrapping_add(index), outage)
                })
            });
            let outcomes =
                Vec::from_iter(Vec::from_iter(users).into_iter().map(|user| user.join()));
            finished.store(true, Ordering::Relaxed);
            assert!(outcomes.iter().all(Result::is_ok), "a user's operation failed");
        });

        for namespace in &namespaces {
            let started = std::time::Instant::now();
            wait::until("the namespace to settle", || {
                let problem = unsettled(plane, namespace, true);
                assert!(
                    problem.is_none() || started.elapsed() < wait::PATIENCE * 3 / 4,
                    "{namespace}: {problem:?}"
                );
                problem.is_none()
            });
        }
        self.await_silence(&namespaces);
        let entries = audit.entries();
        invariants::check_leadership(&entries, &self.resumptions);
        for timeline in invariants::timelines(entries, &std::mem::take(&mut self.rollback)) {
            invariants::check(&timeline, &namespaces);
        }
        self.resumptions.clear();
        for namespace in &namespaces {
            invariants::check_tokens(plane, namespace);
            assert_no_credential(&format!("{:?}", plane.api.list(EVENTS, namespace, "")));
            plane.remove_namespace(namespace);
        }
        self.replicas.iter().for_each(|replica| assert_no_credential(&replica.get("/metrics").1));
    }

    /// Waits for five renewals of the Lease with no other write among them.
    fn await_silence(&self, namespaces: &[String]) {
        let mut audit = self.plane.audit_from_now();
        wait::until("the writes to stop", || {
            let writes = Vec::from_iter(audit.ours().into_iter().filter(|entry| entry.is_write()));
            if writes
                .iter()
                .any(|write| namespaces.iter().any(|namespace| namespace == write.namespace()))
            {
                audit = self.plane.audit_from_now();
                return false;
            }
            writes.iter().filter(|write| write.resource() == "leases").count() >= 5
        });
    }
}

fn replica(plane: &ControlPlane, proxy: &Proxy) -> Controller {
    Controller::launch(plane, proxy.port, &[&QUICK_LEASE[..], &QUICK_CLEANER, &["-v=2"]].concat())
}

/// Users wait while `outage` is locked.
fn act(plane: &ControlPlane, namespace: &str, seed: u64, outage: &RwLock<()>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for operation in operations(seed, OPERATIONS) {
        let served = outage.read();
        operation.apply(&plane.api, namespace);
        drop(served);
        // Bursts race the controller, and pauses let it catch up.
        thread::sleep(Duration::from_millis(if rng.bool() { 0 } else { rng.u64(..300) }));
    }
}
