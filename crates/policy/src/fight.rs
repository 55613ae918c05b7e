//! Telling a stray edit, which is repaired at once, from a rival that undoes every repair.

use chrono::TimeDelta;

use crate::Time;

/// How often an object may be undone before it counts as fought over.
const FREE_REVERTS: u8 = 3;
const LONGEST_PAUSE: TimeDelta = TimeDelta::minutes(5);
/// Longer than the longest pause, or a fight would be forgotten while it is being sat out.
const FORGOTTEN_AFTER: TimeDelta = TimeDelta::minutes(10);

/// How often one object went from right to wrong, lately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reverts {
    count: u8,
    last: Option<Time>,
}

impl Reverts {
    pub fn record(&mut self, now: Time) {
        self.count = if self.is_recent(now) { self.count.saturating_add(1) } else { 1 };
        self.last = Some(now);
    }

    pub fn is_recent(&self, now: Time) -> bool {
        self.last.is_some_and(|last| now - last < FORGOTTEN_AFTER)
    }

    /// When the next repair may start, if this is a fight. The pause doubles with each round.
    pub fn paused_until(&self, now: Time) -> Option<Time> {
        let last = self.last.filter(|_| self.is_recent(now))?;
        let round = self.count.checked_sub(FREE_REVERTS + 1)?;
        Some(last + TimeDelta::seconds(1 << round.min(10)).min(LONGEST_PAUSE))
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
}
