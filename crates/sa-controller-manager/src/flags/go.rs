//! Values as Go's flag packages read them, so that arguments carry over from kube-controller-manager.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

pub fn duration(text: &str) -> Result<Duration, String> {
    if text.starts_with('-') {
        return Err("a duration cannot be negative".into());
    }
    let nanoseconds = nanoseconds(text.strip_prefix('+').unwrap_or(text))
        .ok_or("write a duration such as 90s, 1h30m or 8760h (there is no unit for days)")?;
    let nanoseconds = i64::try_from(nanoseconds).map_err(|_| "a duration is at most 2562047h")?;
    Ok(Duration::from_nanos(nanoseconds.unsigned_abs()))
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("it must be greater than zero".into())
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

pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

/// The addresses to try listening on, in order. None means not to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress(pub Vec<SocketAddr>);

pub fn bind_address(text: &str) -> Result<BindAddress, String> {
    let addresses = match text.strip_prefix(':') {
        _ if text == "0" => Some(Vec::new()),
        // The first takes IPv4 too, and fails where there is no IPv6.
        Some(port) => {
            ["[::]", "0.0.0.0"].iter().map(|host| format!("{host}:{port}").parse().ok()).collect()
        }
        None => text.to_socket_addrs().ok().map(Vec::from_iter),
    };
    addresses
        .map(BindAddress)
        .ok_or("write HOST:PORT, :PORT for every interface, or 0 for none".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let cases = [
            ("0", 0),
            ("0s", 0),
            ("+5s", 5000),
            ("1h30m", 5_400_000),
            (".5s", 500),
            ("1.s", 1000),
            ("1.5m250ms", 90_250),
        ];
        for (text, milliseconds) in cases {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "5", "s", ".s", "1d", "-1h", "1h 30m", "1.2.3s", "1h30", "1H", "2562048h"]
        {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_terms_and_junk_never_panics() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..5000 {
            let terms: Vec<_> =
                (0..rng.usize(1..4)).map(|_| (rng.u128(..9999), UNITS[rng.usize(..8)])).collect();
            let text: String =
                terms.iter().map(|(count, (unit, _))| format!("{count}{unit}")).collect();
            let sum: u128 = terms.iter().map(|(count, (_, scale))| count * scale).sum();
            assert_eq!(duration(&text).unwrap().as_nanos(), sum, "{text}");

            let junk: String = (0..rng.usize(..60))
                .map(|_| rng.choice(['9', '9', '9', '.', 'µ', 's', 'h']).unwrap())
                .collect();
            assert!(duration(&junk).is_err() || junk.ends_with(['s', 'h']), "{junk}");
        }
    }

    #[test]
    fn a_bare_port_means_every_interface_and_zero_means_off() {
        let read =
            |text| Vec::from_iter(bind_address(text).unwrap().0.iter().map(SocketAddr::to_string));
        assert_eq!(read(":80"), ["[::]:80", "0.0.0.0:80"]);
        assert_eq!(read("[::1]:80"), ["[::1]:80"]);
        assert!(read("0").is_empty());
        assert!(bind_address("8080").is_err());
    }
}
