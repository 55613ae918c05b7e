//! Telling a stray edit, which is repaired at once, from something that undoes every write.

use chrono::TimeDelta;

use crate::Time;

/// How often an object may be undone before it counts as fought over.
const FREE_REVERTS: u8 = 3;
/// An object that needs the same write again this soon was not settled by it.
const SETTLED_AFTER: TimeDelta = TimeDelta::seconds(5);
const LONGEST_PAUSE: TimeDelta = TimeDelta::minutes(5);
/// Longer than the longest pause, or a fight would be forgotten while it is being sat out.
const FORGOTTEN_AFTER: TimeDelta = TimeDelta::minutes(10);

/// How often one kind of write to one object was undone, lately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reverts {
    count: u8,
    last: Option<Time>,
    /// Our last write, unless it has been counted as undone.
    written: Option<Time>,
    /// Its object needed work again straight after that.
    unsettled: bool,
}

impl Reverts {
    pub fn record(&mut self, now: Time) {
        self.count = if self.is_recent(now) { self.count.saturating_add(1) } else { 1 };
        (self.last, self.written, self.unsettled) = (Some(now), None, false);
    }

    pub fn note_write(&mut self, now: Time) {
        self.written = Some(now);
    }

    /// Notes that the object needs some work, which may then wait long for a worker.
    pub fn note_change(&mut self, now: Time) {
        self.unsettled |= self.was_just_written(now);
    }

    /// Notes that the write is needed, which straight after the last one counts as a revert.
    pub fn note_due(&mut self, now: Time) {
        if self.was_just_written(now) {
            self.record(now);
        }
    }

    pub fn is_worth_keeping(&self, now: Time) -> bool {
        self.is_recent(now) || self.was_just_written(now)
    }

    /// When the next write may start, if this is a fight. The pause doubles with each round.
    pub fn paused_until(&self, now: Time) -> Option<Time> {
        let last = self.last.filter(|_| self.is_recent(now))?;
        let round = self.count.checked_sub(FREE_REVERTS + 1)?;
        Some(last + TimeDelta::seconds(1 << round.min(10)).min(LONGEST_PAUSE))
    }

    fn is_recent(&self, now: Time) -> bool {
        self.last.is_some_and(|last| now - last < FORGOTTEN_AFTER)
    }

    fn was_just_written(&self, now: Time) -> bool {
        let memory = if self.unsettled { FORGOTTEN_AFTER } else { SETTLED_AFTER };
        self.written.is_some_and(|written| now - written < memory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_begin_with_the_fourth_revert_and_double_up_to_five_minutes() {
        let now = Time::UNIX_EPOCH;
        let mut reverts = Reverts::default();
        let pauses: Vec<_> = (0..300)
            .map(|_| {
                reverts.record(now);
                reverts.paused_until(now).map(|until| (until - now).num_seconds())
            })
            .collect();
        assert_eq!(pauses[..6], [None, None, None, Some(1), Some(2), Some(4)]);
        assert_eq!(pauses[299], Some(300));
    }

    #[test]
    fn a_quiet_spell_ends_the_fight() {
        let mut reverts = Reverts::default();
        (0..9).for_each(|_| reverts.record(Time::UNIX_EPOCH));
        let later = Time::UNIX_EPOCH + FORGOTTEN_AFTER;
        assert_eq!(reverts.paused_until(later), None);
        reverts.record(later);
        assert_eq!(reverts.paused_until(later), None);
    }

    #[test]
    fn only_a_write_that_is_needed_again_at_once_counts_as_undone() {
        for (gap, is_fight) in [(TimeDelta::zero(), true), (SETTLED_AFTER, false)] {
            let (mut reverts, mut now) = (Reverts::default(), Time::UNIX_EPOCH);
            for _ in 0..4 {
                reverts.note_write(now);
                reverts.note_change(now + gap);
                now += TimeDelta::minutes(1);
                (0..2).for_each(|_| reverts.note_due(now));
            }
            let pause = is_fight.then_some(now + TimeDelta::seconds(1));
            assert_eq!(reverts.paused_until(now), pause);
        }
    }
}
