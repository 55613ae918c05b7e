//! Runs our release binary and the real kube-controller-manager in turn on identical clusters, checks
//! each result, and prints medians and ratios. Progress goes to standard error.

mod backends;
mod backlogs;
mod ceiling;
mod chart;
mod commands;
mod countdown;
mod fixtures;
mod large;
mod latency;
mod lifetimes;
mod logs;
mod recovery;
mod report;
mod scale;
mod signer;
mod tenants;
mod trial;

use std::path::PathBuf;

use clap::Parser;
use report::Report;
use sa_testkit::tools;

type Scenario = fn(&Report);

const SCENARIOS: [(&str, Scenario); 17] = [
    ("tokens", backlogs::tokens),
    ("latency", latency::one_at_a_time),
    ("namespaces", backlogs::namespaces),
    ("variants", backlogs::variants),
    ("one-account", backlogs::one_account),
    ("large", large::settled),
    ("cleaner", large::cleaner),
    ("lifetimes", lifetimes::all_at_once),
    ("failover", recovery::failover),
    ("recovery", recovery::faults),
    ("tenants", tenants::troublesome),
    ("signer", signer::token_requests),
    ("cores", backends::cores),
    ("backends", backends::each),
    ("logs", logs::a_gigabyte),
    ("scale", scale::ten_times),
    ("commands", commands::each),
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
    if let Ok(pin) = std::env::var(backends::HSM_PIN) {
        return backends::load_the_module(pin).expect("SoftHSM works");
    }
    let flags = Flags::parse();
    let etcd = tools::stdout(tools::tool("etcd").arg("--version"));
    let etcd = etcd.split_whitespace().nth(2).expect("a version");
    let minor = etcd.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if flags.chart.is_some() && minor < Some(5) {
        eprintln!(
            "On etcd {etcd} the stock controllers cannot stream lists, so no chart is drawn. Set ETCD to 3.5 or later."
        );
        std::process::exit(2);
    }
    let report = Report::new(flags.runs);
    for (name, scenario) in SCENARIOS {
        if flags.scenarios.is_empty() || flags.scenarios.iter().any(|chosen| chosen == name) {
            eprintln!("== {name}");
            let started = std::time::Instant::now();
            scenario(&report);
            eprintln!("   ({}s)", started.elapsed().as_secs());
        }
    }
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = processor.lines().find_map(|line| line.strip_prefix("model name\t: "));
    println!(
        "{}\netcd {etcd}, on {}",
        report.tables(),
        processor.unwrap_or("an unknown processor")
    );
    if let Some(path) = flags.chart {
        std::fs::write(path, chart::draw(&report.headlines())).expect("a writable path");
    }
}
