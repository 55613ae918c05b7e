use std::cell::{Cell, RefCell};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A queue whose work takes 10 ms, and fails in namespaces that start with `bad` while `broken` is set.
struct Rig {
    queue: Queue,
    attempts: RefCell<Vec<Key>>,
    broken: Cell<bool>,
}

impl Rig {
    fn new(workers: usize) -> Self {
        let queue = Queue::new("test", workers, &RetryBudget::default());
        Self { queue, attempts: RefCell::default(), broken: Cell::new(true) }
    }

    async fn during(&self, script: impl Future<Output = ()>) {
        let reconcile = |key: Key| async move {
            self.attempts.borrow_mut().push(key.clone());
            sleep(SECOND / 100).await;
            match key.namespace() {
                name if name.starts_with("bad") && self.broken.get() => {
                    Err(Error::Other("denied".into()))
                }
                name if name.ends_with("stuck") => std::future::pending().await,
                "timed" => Ok(Next::After(60 * SECOND)),
                _ => Ok(Next::Done),
            }
        };
        tokio::select! {
            biased;
            never = self.queue.run(|| (), reconcile) => match never {},
            () = script => {}
        }
    }

    fn add(&self, namespace: &str, count: usize, lane: Lane) {
        (0..count)
            .for_each(|index| self.queue.add(Key::new(namespace, &index.to_string()), lane, 0));
    }

    async fn attempts_within(&self, time: Duration) -> Vec<Key> {
        sleep(time).await;
        self.attempts.take()
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_added_while_it_is_worked_on_runs_once_more() {
    let rig = Rig::new(4);
    rig.during(async {
        (0..3).for_each(|_| rig.add("n", 1, Lane::Fresh));
        assert_eq!(rig.attempts_within(SECOND / 200).await.len(), 1);
        (0..3).for_each(|_| rig.add("n", 1, Lane::Fresh));
        assert_eq!(rig.attempts_within(SECOND).await.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn fresh_work_starts_at_once_beside_a_backlog() {
    let rig = Rig::new(8);
    rig.during(async {
        (0..1000).for_each(|index| rig.add(&format!("n{index}"), 1, Lane::Backlog));
        rig.attempts_within(SECOND / 200).await;
        rig.queue.add(Key::new("n999", "0"), Lane::Fresh, 0);
        assert_eq!(rig.attempts_within(SECOND / 1000).await, [Key::new("n999", "0")]);
        assert_eq!(rig.attempts_within(10 * SECOND).await.len(), 1000 - 7 - 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn namespaces_take_turns() {
    let rig = Rig::new(1);
    rig.during(async {
        rig.add("large", 100, Lane::Fresh);
        rig.add("small", 1, Lane::Fresh);
        assert_eq!(rig.attempts_within(SECOND).await[1].namespace(), "small");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn mass_failure_is_a_trickle_and_recovery_is_not() {
    let rig = Rig::new(32);
    rig.during(async {
        rig.add("bad", 3000, Lane::Fresh);
        rig.attempts_within(10 * SECOND).await;
        let trickle = rig.attempts_within(100 * SECOND).await.len();
        assert!((900..=1020).contains(&trickle), "{trickle}");
        rig.broken.set(false);
        assert_eq!(rig.attempts_within(10 * SECOND).await.len(), 3000);
        assert!(rig.attempts_within(100 * SECOND).await.is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retries_that_hang_leave_some_of_the_budget_to_other_queues() {
    let rig = Rig::new(1000);
    rig.during(async {
        (0..100).for_each(|index| rig.add(&format!("bad{index}-stuck"), 1, Lane::Fresh));
        rig.attempts_within(SECOND / 50).await;
        rig.broken.set(false);
        assert!(!rig.attempts_within(10 * SECOND).await.is_empty());
        assert!(rig.queue.budget.0.available_permits() > 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_key_can_ask_to_come_back_later() {
    let rig = Rig::new(1);
    rig.during(async {
        rig.add("timed", 1, Lane::Fresh);
        assert_eq!(rig.attempts_within(59 * SECOND).await.len(), 1);
        assert_eq!(rig.attempts_within(2 * SECOND).await.len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_is_not_running_keeps_nothing() {
    let rig = Rig::new(1);
    rig.add("n", 5, Lane::Fresh);
    rig.during(async { assert!(rig.attempts_within(SECOND).await.is_empty()) }).await;
    assert!(!rig.queue.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_first_retry_does_not_wait_behind_keys_that_always_fail() {
    let rig = Rig::new(32);
    rig.during(async {
        (0..500).for_each(|index| rig.add(&format!("bad{index}"), 1, Lane::Fresh));
        rig.attempts_within(200 * SECOND).await;
        rig.add("bad-luck", 1, Lane::Fresh);
        let attempts = rig.attempts_within(3 * SECOND).await;
        assert!(attempts.iter().filter(|key| key.namespace() == "bad-luck").count() >= 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_namespace_whose_work_hangs_holds_few_workers_and_a_quick_one_earns_most() {
    let rig = Rig::new(48);
    rig.during(async {
        rig.add("stuck", 100, Lane::Fresh);
        assert_eq!(rig.attempts_within(100 * SECOND).await.len(), 4);
        rig.add("quick", 1000, Lane::Fresh);
        rig.attempts_within(SECOND * 105 / 1000).await;
        assert_eq!(rig.attempts_within(SECOND / 100).await.len(), 36);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn large_objects_go_few_at_a_time_and_hold_up_no_small_one() {
    let rig = Rig::new(48);
    rig.during(async {
        for index in 0..100 {
            rig.queue.add(Key::new(&format!("n{index}"), "large"), Lane::Fresh, 600_000);
        }
        rig.add("n0", 1, Lane::Fresh);
        assert_eq!(rig.attempts_within(SECOND / 200).await.len(), 3);
        assert_eq!(rig.attempts_within(SECOND).await.len(), 98);
    })
    .await;
}
