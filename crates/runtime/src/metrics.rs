//! Registration and rendering of Prometheus metrics. No label may hold an object's name.

use parking_lot::Mutex;
pub use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};
use prometheus::{TextEncoder, core::Collector};

/// The label values of a series that has no labels.
pub const PLAIN: &[&str] = &[];

static REFRESHES: Mutex<Vec<Box<dyn Fn() + Send>>> = Mutex::new(Vec::new());

/// Declares families as `STATIC: Type(name, labels, help)`, with buckets last for a histogram. Each
/// is registered when it is first used.
#[macro_export]
macro_rules! families {
    ($($static:ident: $type:ident($name:literal, $labels:expr, $help:literal $(, $buckets:expr)?);)+) => {$(
        pub(crate) static $static: std::sync::LazyLock<$crate::metrics::$type> = std::sync::LazyLock::new(|| {
            let options = $crate::metrics::Opts::new($name, $help);
            $(let options = $crate::metrics::HistogramOpts::from(options).buckets($buckets.into());)?
            $crate::metrics::register($crate::metrics::$type::new(options, &$labels))
        });
    )+};
}

/// Runs `refresh` before each scrape, for gauges that are cheaper to compute than to maintain.
pub fn before_scrape(refresh: impl Fn() + Send + 'static) {
    REFRESHES.lock().push(Box::new(refresh));
}

pub(crate) fn render() -> prometheus::Result<String> {
    REFRESHES.lock().iter().for_each(|refresh| refresh());
    TextEncoder::new().encode_to_string(&prometheus::gather())
}

pub fn register<C: Collector + Clone + 'static>(collector: prometheus::Result<C>) -> C {
    collector
        .and_then(|collector| prometheus::register(Box::new(collector.clone())).map(|()| collector))
        .expect("metric names are constants, each registered once")
}
