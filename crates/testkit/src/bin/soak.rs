//! Runs many random histories, and then a long stretch over which memory must stay flat.

use std::time::{Duration, Instant};

use clap::Parser;
use sa_testkit::{ControlPlane, control_plane::Options, history::Rig, tools};

const SIDE_BY_SIDE: u64 = 25;
/// Room for the allocator, which keeps some of what a burst has used.
const GROWTH_ALLOWED_MIB: f64 = 2.;

#[derive(Parser)]
struct Flags {
    /// How many histories to run under every fault, crashes included.
    #[arg(long, default_value_t = 1000)]
    histories: u64,
    /// For how long to go on with the same two processes.
    #[arg(long, default_value_t = 20)]
    minutes: u64,
    /// The first round's seed. [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

fn main() {
    let flags = Flags::parse();
    let plane = ControlPlane::start(Options { audit: true, ..Options::default() });
    plane.install_rbac(&tools::chart_rbac());
    let mut rig = Rig::start(&plane);
    let mut seed = flags.seed.unwrap_or_else(|| fastrand::u64(..1_000_000_000));
    let mut round = |rig: &mut Rig<'_>| {
        rig.round(seed, SIDE_BY_SIDE);
        seed += 1;
        seed - 1
    };
    for done in (1..=flags.histories.div_ceil(SIDE_BY_SIDE)).map(|rounds| rounds * SIDE_BY_SIDE) {
        println!("seed {}: {done} histories, no violation", round(&mut rig));
    }

    rig.crashes = false;
    let (started, mut samples) = (Instant::now(), Vec::new());
    while started.elapsed() < Duration::from_secs(60 * flags.minutes) {
        let seed = round(&mut rig);
        let resident = rig.replicas.each_ref().map(|replica| replica.memory("VmRSS"));
        println!(
            "seed {seed}: {}s of soak, no violation, replicas hold {resident:.1?} MiB",
            started.elapsed().as_secs()
        );
        samples.push(resident[0].max(resident[1]));
    }
    // The first quarter is for warming up.
    let peaks = Vec::from_iter(
        samples
            .chunks(samples.len().div_ceil(4).max(1))
            .map(|quarter| quarter.iter().copied().fold(0., f64::max)),
    );
    if let [_, early, .., late] = peaks[..] {
        println!("peak memory in each quarter of the soak: {peaks:.1?} MiB");
        assert!(late - early < GROWTH_ALLOWED_MIB, "memory is growing");
    }
}
