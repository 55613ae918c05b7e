//! Runs our release binary and the real kube-controller-manager in turn on identical clusters, checks
//! each result, and prints medians and ratios. Progress goes to standard error.

mod backlogs;
mod ceiling;
mod chart;
mod countdown;
mod fixtures;
mod large;
mod latency;
mod recovery;
mod report;
mod scale;
mod signer;
mod tenants;
mod trial;

use std::path::PathBuf;

use clap::Parser;
use report::Report;

type Scenario = fn(&Report);

const SCENARIOS: [(&str, Scenario); 12] = [
    ("tokens", backlogs::tokens),
    ("latency", latency::one_at_a_time),
    ("namespaces", backlogs::namespaces),
    ("variants", backlogs::variants),
    ("one-account", backlogs::one_account),
    ("large", large::settled),
    ("cleaner", large::cleaner),
    ("failover", recovery::failover),
    ("recovery", recovery::faults),
    ("tenants", tenants::troublesome),
    ("signer", signer::token_requests),
    ("scale", scale::ten_times),
];

#[derive(Parser)]
struct Flags {
    /// The scenarios to run. [default: all]
    #[arg(value_parser = SCENARIOS.map(|(name, _)| name))]
    scenarios: Vec<String>,
    /// Runs of each contender, of which the median is taken. `tokens` takes three times as many.
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Where to draw the headline ratios, as SVG.
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() {
    let flags = Flags::parse();
    let report = Report::new(flags.runs);
    for (name, scenario) in SCENARIOS {
        if flags.scenarios.is_empty() || flags.scenarios.iter().any(|chosen| chosen == name) {
            eprintln!("== {name}");
            let started = std::time::Instant::now();
            scenario(&report);
            eprintln!("   ({}s)", started.elapsed().as_secs());
        }
    }
    print!("{}", report.tables());
    if let Some(path) = flags.chart {
        std::fs::write(path, chart::draw(&report.headlines())).expect("a writable path");
    }
}
