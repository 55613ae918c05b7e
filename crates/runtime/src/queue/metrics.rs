//! The `workqueue_*` series, under the names that Kubernetes' own controllers use.

const BUCKETS: [f64; 10] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1., 10.];

crate::families! {
    ADDS: IntCounterVec("workqueue_adds_total", ["name"], "Keys added to the queue.");
    RETRIES: IntCounterVec("workqueue_retries_total", ["name"], "Keys put back after a failure.");
    DEPTH: IntGaugeVec("workqueue_depth", ["name"], "Keys waiting for a worker.");
    FAILING: IntGaugeVec("sa_controller_manager_failing_keys", ["name"], "Keys whose last attempt failed.");
    WAITED: HistogramVec("workqueue_queue_duration_seconds", ["name"], "Seconds that a key waited.", BUCKETS);
    WORKED: HistogramVec("workqueue_work_duration_seconds", ["name"], "Seconds spent on a key.", BUCKETS);
    UNFINISHED: GaugeVec("workqueue_unfinished_work_seconds", ["name"], "Seconds spent so far on keys in progress.");
    LONGEST: GaugeVec("workqueue_longest_running_processor_seconds", ["name"], "Seconds spent on the oldest key in progress.");
}

pub(super) fn export_zeroes(name: &[&str]) {
    [&ADDS, &RETRIES].iter().for_each(|family| drop(family.with_label_values(name)));
    [&WAITED, &WORKED].iter().for_each(|family| drop(family.with_label_values(name)));
}
