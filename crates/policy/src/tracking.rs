//! The ConfigMap that records since when the use of legacy tokens has been tracked.

use crate::date::DateLabel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    Create,
    Repair,
}

/// `since` is `None` when there is no ConfigMap. Any valid date stands, past or future: the API
/// server applies the same rule, which is why the two never fight.
pub fn decide(since: Option<DateLabel>) -> Verdict {
    match since {
        None => Verdict::Create,
        Some(DateLabel::On(_)) => Verdict::Leave,
        Some(_) => Verdict::Repair,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_or_unreadable_date_is_written() {
        let of = |value| decide(Some(DateLabel::read(value)));
        assert_eq!(decide(None), Verdict::Create);
        assert_eq!(of(None), Verdict::Repair);
        assert_eq!(of(Some("2025-03-10T00:00:00Z")), Verdict::Repair);
        assert_eq!(of(Some("1999-01-01")), Verdict::Leave);
        assert_eq!(of(Some("2999-01-01")), Verdict::Leave);
    }
}
