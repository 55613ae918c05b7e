//! What one tenant's huge objects or slow webhook cost the process, and the other tenants.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use sa_testkit::{
    ControlPlane, Controller, Kind,
    api::{ACCOUNTS, CONFIG_MAPS, NAMESPACES, SECRETS},
    control_plane::Options,
    objects::*,
    webhook::Webhook,
};
use serde_json::{Value, json};

use crate::{
    fixtures::cluster,
    report::{Goal, Report},
    trial::{Contender, await_quiet},
};

pub fn troublesome(report: &Report) {
    type Case = (&'static str, Kind, usize, fn(usize) -> Value);
    let cases: [Case; 3] = [
        ("100 tokens with a claim of 740 kB", SECRETS, 100, huge_claim),
        ("20 accounts that list 50,000 Secrets each", ACCOUNTS, 20, huge_account),
        ("100 empty Secrets of 1.2 MB", SECRETS, 100, huge_empty_secret),
    ];
    let record = |name: String, limit, value| {
        report.record(&name, Goal::Below(Some(limit)), Contender::Ours, value)
    };
    for (name, kind, count, object) in cases {
        let plane = &cluster(Options::default());
        let controller = Controller::start(plane, &[]);
        let wait = longest_wait_during(plane, || {
            (0..count).for_each(|index| drop(plane.api.create(kind, "default", &object(index))));
            plane.api.create(ACCOUNTS, "default", &named("late"));
            controller.wait_until_idle();
        });
        let watched = controller.memory("VmHWM");
        controller.stop();
        let restarted = Controller::start(plane, &[]);
        await_quiet(&restarted);
        record(format!("{name}: peak memory, MiB"), 48., watched.max(restarted.memory("VmHWM")));
        record(format!("{name}: another namespace's longest wait, s"), 1., wait);
    }

    let plane = &cluster(Options::default());
    let (webhook, _controller) =
        (Webhook::start(plane, |_| json!([])), Controller::start(plane, &[]));
    let slow = webhook.namespace();
    plane.api.wait_for(ACCOUNTS, &slow, "default", |_| true);
    webhook.hang(true);
    let wait = longest_wait_during(plane, || {
        for index in 0..60 {
            plane.api.create(SECRETS, &slow, &token_secret(&format!("s{index}"), "default"));
        }
        (0..20).for_each(|_| drop(webhook.namespace()));
        thread::sleep(Duration::from_secs(25));
    });
    record("A webhook hangs on 60 Secrets and in 20 new namespaces: the same, s".into(), 2., wait);
}

/// The longest that a new namespace waited for its account, its CA, a fill or a revocation.
fn longest_wait_during(plane: &ControlPlane, trouble: impl FnOnce()) -> f64 {
    let (api, over) = (&plane.api, AtomicBool::new(false));
    let visit = || {
        let namespace = format!("n{}", fastrand::u64(..));
        let steps: [&dyn Fn(); 3] = [
            &|| {
                api.create(NAMESPACES, "", &named(&namespace));
                api.wait_for(ACCOUNTS, &namespace, "default", |_| true);
                api.wait_for(CONFIG_MAPS, &namespace, ROOT_CA, |_| true);
            },
            &|| {
                api.create(SECRETS, &namespace, &token_secret("s", "default"));
                api.token(&namespace, "s");
            },
            &|| {
                api.delete(ACCOUNTS, &namespace, "default");
                api.wait_until_gone(SECRETS, &namespace, "s");
            },
        ];
        thread::sleep(Duration::from_millis(100));
        steps.map(|step| {
            let started = Instant::now();
            step();
            started.elapsed().as_secs_f64()
        })
    };
    thread::scope(|scope| {
        let visits = std::iter::from_fn(|| (!over.load(Ordering::Relaxed)).then(visit));
        let longest = scope.spawn(|| visits.flatten().fold(0., f64::max));
        trouble();
        over.store(true, Ordering::Relaxed);
        longest.join().expect("the other namespace is served")
    })
}
