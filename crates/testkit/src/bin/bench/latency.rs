//! One Secret at a time.

use std::{
    sync::mpsc::{Receiver, channel},
    thread,
    time::{Duration, Instant},
};

use sa_testkit::{
    ControlPlane,
    api::{ACCOUNTS, SECRETS},
    objects::*,
};

use crate::{
    fixtures::cluster,
    report::{Goal, Report, median},
    trial::*,
};

const SLICES: usize = 15;
const FILLS_PER_SLICE: usize = 20;

/// Creates Secrets, and times each from the watch event for its creation to the one for its token.
pub struct Stopwatch<'a> {
    plane: &'a ControlPlane,
    events: Receiver<(Instant, String)>,
}

impl<'a> Stopwatch<'a> {
    pub fn start(plane: &'a ControlPlane) -> Self {
        let (lines, (sender, events)) = (plane.api.watch_lines(SECRETS, "default", ""), channel());
        thread::spawn(move || {
            lines.map(|line| (Instant::now(), line)).try_for_each(|event| sender.send(event))
        });
        Self { plane, events }
    }

    /// In milliseconds.
    pub fn time_a_fill(&self) -> f64 {
        let name = format!("s{}", fastrand::u64(..));
        self.plane.api.create(SECRETS, "default", &token_secret(&name, "default"));
        let [(created, _), (filled, event)] = [(); 2]
            .map(|()| self.events.recv_timeout(Duration::from_secs(60)).expect("a watch event"));
        assert!(event.contains(&name) && event.contains(r#""token":"#));
        thread::sleep(Duration::from_millis(3));
        milliseconds(filled - created)
    }
}

pub fn one_at_a_time(report: &Report) {
    let planes = BOTH.map(|_| cluster(Default::default()));
    let _running = BOTH.map(|who| who.start(&planes[who as usize], &[]));
    let stopwatches = planes.each_ref().map(|plane| {
        plane.api.wait_for(ACCOUNTS, "default", "default", |_| true);
        plane.api_server(await_quiet);
        Stopwatch::start(plane)
    });
    for _ in 0..report.runs {
        let slices = in_slices(SLICES, |who| {
            [(); FILLS_PER_SLICE].map(|()| stopwatches[who as usize].time_a_fill())
        });
        for (who, slices) in slices {
            let name = "One Secret at a time: created to filled, ms";
            report.record(name, Goal::Lower(Some(2.)), who, median(slices.concat()));
        }
    }
}
