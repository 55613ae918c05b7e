//! Durations as Go writes them, and with days.

use std::time::Duration;

use chrono::TimeDelta;

const UNITS: [(&str, u128); 9] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
    ("d", 86_400_000_000_000),
];

pub fn parse(text: &str) -> Result<Duration, String> {
    if text.starts_with('-') {
        return Err("a duration cannot be negative".into());
    }
    let nanoseconds = nanoseconds(text.strip_prefix('+').unwrap_or(text))
        .ok_or("write a duration such as 90s, 1h30m or 30d")?;
    let nanoseconds = i64::try_from(nanoseconds).map_err(|_| "a duration is at most 2562047h")?;
    Ok(Duration::from_nanos(nanoseconds.unsigned_abs()))
}

/// Whole seconds, in the largest unit that holds them exactly. One day reads better as `24h`.
pub fn format(duration: TimeDelta) -> String {
    match duration.num_seconds() {
        seconds if seconds > 86_400 && seconds % 86_400 == 0 => format!("{}d", seconds / 86_400),
        seconds if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds if seconds % 60 == 0 => format!("{}m", seconds / 60),
        seconds => format!("{seconds}s"),
    }
}

fn nanoseconds(mut text: &str) -> Option<u128> {
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let digits =
        |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u128>().ok() };
    let mut total: u128 = 0;
    if text == "0" {
        return Some(0);
    }
    loop {
        let (number, rest) = text.split_at(text.find(|c| !numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(numeric).unwrap_or(rest.len()));
        let (_, scale) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return None;
        }
        let fraction = &fraction[..fraction.len().min(18)];
        let part = digits(fraction)? * scale / 10u128.pow(fraction.len() as u32);
        total = total.saturating_add(digits(whole)?.saturating_mul(scale)).saturating_add(part);
        text = rest;
        if text.is_empty() {
            return Some(total);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go_and_may_have_days() {
        let cases = [
            ("0", 0),
            ("0s", 0),
            ("+5s", 5000),
            ("1h30m", 5_400_000),
            (".5s", 500),
            ("1.s", 1000),
            ("1d12h", 129_600_000),
            ("1.5m250ms", 90_250),
        ];
        for (text, milliseconds) in cases {
            assert_eq!(parse(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "5", "s", ".s", "1y", "-1h", "1h 30m", "1.2.3s", "1h30", "1H", "2562048h"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_terms_and_junk_never_panics() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..5000 {
            let terms: Vec<_> =
                (0..rng.usize(1..4)).map(|_| (rng.u128(..9999), UNITS[rng.usize(..9)])).collect();
            let text: String =
                terms.iter().map(|(count, (unit, _))| format!("{count}{unit}")).collect();
            let sum: u128 = terms.iter().map(|(count, (_, scale))| count * scale).sum();
            assert_eq!(parse(&text).unwrap().as_nanos(), sum, "{text}");

            let junk: String = (0..rng.usize(..60))
                .map(|_| rng.choice(['9', '9', '9', '.', 'µ', 's', 'h']).unwrap())
                .collect();
            assert!(parse(&junk).is_err() || junk.ends_with(['s', 'h']), "{junk}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        for seconds in (0..400_000).step_by(20) {
            let text = format(TimeDelta::seconds(seconds));
            assert_eq!(parse(&text).unwrap().as_secs() as i64, seconds, "{text}");
        }
    }
}
