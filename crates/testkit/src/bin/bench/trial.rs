//! One contender's turn on a cluster, and what is measured of it.

use std::{
    thread,
    time::{Duration, Instant},
};

use sa_testkit::{
    ControlPlane, Controller, control_plane::flag, controller::sum, process::Process, stock, tools,
    wait,
};
use serde_json::{Value, json};

use crate::{
    fixtures::STOCK_ACCOUNT,
    report::{Goal, Report},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Stock,
    Ours,
    /// No controller: the benchmark sends ready-made writes itself.
    Ceiling,
}

pub const BOTH: [Contender; 2] = [Contender::Stock, Contender::Ours];
pub const WITH_CEILING: [Contender; 3] = [Contender::Stock, Contender::Ours, Contender::Ceiling];

impl Contender {
    /// The stock one with its rate limit lifted and no election; ours on its defaults.
    pub fn start(self, plane: &ControlPlane, flags: &[&str]) -> Process {
        self.prepare(plane, plane.port, flags)()
    }

    /// Leaves only the start itself to be timed. `port` is the API server's, or a relay's.
    pub fn prepare<'a>(
        self,
        plane: &'a ControlPlane,
        port: u16,
        flags: &'a [&'a str],
    ) -> impl FnOnce() -> Process + 'a {
        let identity = stock_identity(plane, port);
        let ours = Controller::flags(plane, port);
        move || {
            let mut product = match (self, std::env::var_os("BASELINE")) {
                (Self::Stock, None) => {
                    return stock::start(
                        plane,
                        &[&stock::RATE_LIMIT_LIFTED[..], &[&identity], flags].concat(),
                    );
                }
                (Self::Stock, Some(other_build)) => std::process::Command::new(other_build),
                _ => tools::product(),
            };
            Process::spawn(product.args(ours).arg("--metrics-bind-address=127.0.0.1:0").args(flags))
        }
    }
}

/// The flag that signs the peer in as its ServiceAccount.
pub fn stock_identity(plane: &ControlPlane, port: u16) -> String {
    let token = plane.api.request_token("kube-system", STOCK_ACCOUNT, &json!({}));
    flag("kubeconfig", plane.kubeconfig(port, json!({ "token": token })))
}

/// The cost of a stretch of work, to the controller and to the API server.
pub struct Meter<'a> {
    plane: &'a ControlPlane,
    pub started: Instant,
    cpu: Duration,
    server_cpu: Duration,
    requests: f64,
}

impl<'a> Meter<'a> {
    pub fn start(plane: &'a ControlPlane, running: Option<&Process>) -> Self {
        let requests = requests_by_others(plane);
        let cpu = running.map_or_default(Process::cpu_time);
        Self {
            plane,
            requests,
            cpu,
            server_cpu: plane.api_server(Process::cpu_time),
            started: Instant::now(),
        }
    }

    /// Records the rate, and with `targets` (for the rate and for CPU, where 0 is none) the costs too.
    pub fn record(
        &self,
        report: &Report,
        name: &str,
        (who, process): (Contender, Option<&Process>),
        (count, end): (usize, Instant),
        targets: Option<[f64; 2]>,
    ) {
        let (count, server_cpu) =
            (count as f64, self.plane.api_server(Process::cpu_time) - self.server_cpu);
        let target =
            |index: usize| targets.map(|targets| targets[index]).filter(|target| *target > 0.);
        let record =
            |measure, goal, value| report.record(&format!("{name}: {measure}"), goal, who, value);
        record("per second", Goal::Higher(target(0)), count / (end - self.started).as_secs_f64());
        if let Some(process) = process {
            record(
                "CPU each, ms",
                Goal::Lower(target(1)),
                milliseconds(process.cpu_time() - self.cpu) / count,
            );
        }
        if targets.is_some() {
            record(
                "API server's CPU each, ms",
                Goal::Lower(None),
                milliseconds(server_cpu) / count,
            );
            process.inspect(|_| {
                record(
                    "requests each",
                    Goal::Lower(None),
                    (requests_by_others(self.plane) - self.requests) / count,
                )
            });
        }
    }
}

fn requests_by_others(plane: &ControlPlane) -> f64 {
    let scrape = plane
        .api
        .send("GET", "/metrics", &Value::Null)
        .and_then(|reply| reply.text())
        .expect("the server's metrics");
    sum(&scrape, "apiserver_request_total").unwrap_or_default() - plane.api.requests_sent() as f64
}

/// Runs a command that must succeed. Returns its time, and its peak memory as last sampled.
pub fn measure(command: &mut std::process::Command) -> (f64, f64) {
    let (started, mut child, mut peak) = (Instant::now(), command.spawn().expect("it starts"), 0.);
    while child.try_wait().expect("it can be waited for").is_none() {
        peak = sa_testkit::process::memory(child.id(), "VmHWM").unwrap_or(peak);
        thread::sleep(Duration::from_millis(2));
    }
    assert!(child.wait().expect("it has ended").success(), "{command:?}");
    (started.elapsed().as_secs_f64(), peak)
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.
}

/// Waits until a process uses under a twentieth of a core.
pub fn await_quiet(process: &Process) {
    wait::within(Duration::from_secs(600), "a process to go quiet", || {
        let before = process.cpu_time();
        thread::sleep(Duration::from_millis(400));
        (process.cpu_time() - before < Duration::from_millis(20)).then_some(())
    });
}

/// Calls `work` with each number below `count`, on `threads` threads.
pub fn in_parallel(threads: usize, count: usize, work: impl Fn(usize) + Sync) {
    let next = std::sync::atomic::AtomicUsize::new(0);
    let take = || {
        Some(next.fetch_add(1, std::sync::atomic::Ordering::Relaxed)).filter(|index| *index < count)
    };
    thread::scope(|scope| {
        (0..threads).for_each(|_| drop(scope.spawn(|| std::iter::from_fn(take).for_each(&work))))
    });
}

/// One run of both contenders, cut into slices that they take in turn. A shared machine's speed
/// drifts by a quarter within seconds, and this way it touches both alike.
pub fn in_slices<T>(count: usize, slice: impl Fn(Contender) -> T) -> [(Contender, Vec<T>); 2] {
    let mut results = BOTH.map(|who| (who, Vec::new()));
    for _ in 0..count {
        results.iter_mut().for_each(|(who, slices)| slices.push(slice(*who)));
    }
    results
}

/// Stops a controller so that it gives up any lease.
pub fn stop(mut process: Process) {
    process.signal(sa_testkit::process::Signal::TERM);
    process.wait();
}
