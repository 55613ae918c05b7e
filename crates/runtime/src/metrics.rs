//! Registration and rendering of Prometheus metrics. No label may hold an object's name.

use parking_lot::Mutex;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TextEncoder,
    core::Collector,
};

type Refresh = Box<dyn Fn() + Send>;

static REFRESHES: Mutex<Vec<Refresh>> = Mutex::new(Vec::new());

pub fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn gauges(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), labels))
}

pub fn float_gauges(name: &str, help: &str, labels: &[&str]) -> GaugeVec {
    register(GaugeVec::new(Opts::new(name, help), labels))
}

pub fn histograms(name: &str, help: &str, labels: &[&str], buckets: Vec<f64>) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
}

/// Runs `refresh` before each scrape, for gauges that are cheaper to compute than to maintain.
pub fn before_scrape(refresh: impl Fn() + Send + 'static) {
    REFRESHES.lock().push(Box::new(refresh));
}

pub(crate) fn render() -> prometheus::Result<String> {
    REFRESHES.lock().iter().for_each(|refresh| refresh());
    TextEncoder::new().encode_to_string(&prometheus::gather())
}

fn register<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    collector
        .and_then(|collector| prometheus::register(Box::new(collector.clone())).map(|()| collector))
        .expect("metric names are constants, each registered once")
}
