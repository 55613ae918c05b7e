//! The `YYYY-MM-DD` dates in labels and in the tracking ConfigMap.

use chrono::NaiveDate;

/// Parses as strictly as Go's `2006-01-02` layout. A date that we read and the API server does not,
/// or the reverse, would have the two overwrite each other.
pub fn parse(text: &str) -> Option<NaiveDate> {
    let well_formed = text.len() == 10
        && text.bytes().enumerate().all(|(at, byte)| match at {
            4 | 7 => byte == b'-',
            _ => byte.is_ascii_digit(),
        });
    well_formed.then(|| text.parse().ok()).flatten()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DateLabel {
    #[default]
    Absent,
    Empty,
    Unparsable,
    On(NaiveDate),
}

impl DateLabel {
    pub fn read(value: Option<&str>) -> Self {
        match value {
            None => Self::Absent,
            Some("") => Self::Empty,
            Some(text) => parse(text).map_or(Self::Unparsable, Self::On),
        }
    }
}

/// `since` is `None` when there is no tracking ConfigMap. Any valid date stands, past or future: the
/// API server applies the same rule, which is why the two never fight.
pub fn needs_tracking_date(since: Option<DateLabel>) -> bool {
    !matches!(since, Some(DateLabel::On(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_padded_real_dates_parse() {
        assert_eq!(parse("2024-02-29"), NaiveDate::from_ymd_opt(2024, 2, 29));
        assert_eq!(parse("0000-01-01"), NaiveDate::from_ymd_opt(0, 1, 1));
        for text in [
            "2025-02-29",
            "2025-3-10",
            "25-03-10",
            " 2025-03-10",
            "2025-03-10\n",
            "+025-03-10",
            "2025-03-10T00:00:00Z",
            "2025/03/10",
        ] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn whatever_parses_prints_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let mut text: Vec<char> = "2025-03-10".chars().collect();
            for _ in 0..rng.usize(1..3) {
                text[rng.usize(..10)] =
                    rng.choice(['0', '1', '3', '9', '-', '+', ' ', 'é']).unwrap();
            }
            let text = String::from_iter(text);
            if let Some(date) = parse(&text) {
                assert_eq!(date.to_string(), text);
                parsed += 1;
            }
        }
        assert!(parsed > 1000);
    }

    #[test]
    fn only_a_missing_or_unreadable_tracking_date_is_written() {
        let needs = |value| needs_tracking_date(Some(DateLabel::read(value)));
        assert!(needs_tracking_date(None) && needs(None) && needs(Some("2025-03-10T00:00:00Z")));
        assert!(!needs(Some("1999-01-01")) && !needs(Some("2999-01-01")));
    }
}
