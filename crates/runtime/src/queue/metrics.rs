//! The `workqueue_*` series, under the names that Kubernetes' own controllers use.

use std::sync::LazyLock;

use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
};

use crate::metrics::{counters, float_gauges, gauges, histograms};

pub(super) struct QueueMetrics {
    pub adds: IntCounter,
    pub retries: IntCounter,
    pub depth: IntGauge,
    pub failing: IntGauge,
    pub waited: Histogram,
    pub worked: Histogram,
    pub unfinished: Gauge,
    pub longest: Gauge,
}

struct Families([IntCounterVec; 2], [IntGaugeVec; 2], [HistogramVec; 2], [GaugeVec; 2]);

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let labels = &["name"];
    let buckets = || vec![1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1., 10.];
    Families(
        [
            counters("workqueue_adds_total", "Keys added to the queue.", labels),
            counters("workqueue_retries_total", "Keys put back after a failure.", labels),
        ],
        [
            gauges("workqueue_depth", "Keys waiting for a worker.", labels),
            gauges("sa_controller_manager_failing_keys", "Keys whose last attempt failed.", labels),
        ],
        [
            histograms(
                "workqueue_queue_duration_seconds",
                "Seconds that a key waited.",
                labels,
                buckets(),
            ),
            histograms(
                "workqueue_work_duration_seconds",
                "Seconds spent on a key.",
                labels,
                buckets(),
            ),
        ],
        [
            float_gauges(
                "workqueue_unfinished_work_seconds",
                "Seconds spent so far on keys in progress.",
                labels,
            ),
            float_gauges(
                "workqueue_longest_running_processor_seconds",
                "Seconds spent on the oldest key in progress.",
                labels,
            ),
        ],
    )
});

impl QueueMetrics {
    pub fn new(name: &str) -> Self {
        let Families(counters, gauges, histograms, seconds) = &*FAMILIES;
        let [adds, retries] = counters.each_ref().map(|family| family.with_label_values(&[name]));
        let [depth, failing] = gauges.each_ref().map(|family| family.with_label_values(&[name]));
        let [waited, worked] =
            histograms.each_ref().map(|family| family.with_label_values(&[name]));
        let [unfinished, longest] =
            seconds.each_ref().map(|family| family.with_label_values(&[name]));
        Self { adds, retries, depth, failing, waited, worked, unfinished, longest }
    }
}
