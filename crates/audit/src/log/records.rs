//! Finds the events in a log, however it was saved.
//!
//! The API server writes one on each line. Exports indent them, put them in arrays of any length,
//! quote them as strings, or mix them with other text. So an event is any JSON object with a telltale
//! key, wherever it stands, and only one is held at a time.

use std::io::{self, BufRead, Read};

use memchr::memmem;

const NATIVE_START: &[u8] = br#"{"kind":"Event","#;
const TELLTALES: [&[u8]; 2] = [br#""auditID""#, br#""protoPayload""#];
/// An event holds at most a request and a reply. Any larger one is skipped.
const LARGEST: usize = 16 << 20;
const DEEPEST: usize = 10_000;

pub(super) struct Records<F> {
    /// Tells whether it was given a whole event.
    take: F,
    pub skipped: u64,
}

/// Follows the braces and strings of text that need not be JSON.
#[derive(Default)]
struct Scanner {
    text: Vec<u8>,
    /// Where each open object begins in `text`.
    objects: Vec<usize>,
    /// Where the open string begins.
    string: Option<usize>,
    is_escaped: bool,
    /// Which of `objects` is an event, and whether it stands on one line.
    event: Option<(usize, bool)>,
    /// Whether anything was found on this line.
    has_found: bool,
}

impl<F: FnMut(&[u8]) -> bool> Records<F> {
    pub fn new(take: F) -> Self {
        Self { take, skipped: 0 }
    }

    pub fn read(&mut self, mut log: impl BufRead) -> io::Result<()> {
        let (mut scanner, mut piece, mut is_new_line) = (Scanner::default(), Vec::new(), true);
        // An indented line of an export is a part of something, and not a line that was skipped.
        let mut is_part = false;
        loop {
            piece.clear();
            let is_last = (&mut log).take(1 << 20).read_until(b'\n', &mut piece)? == 0;
            let (line, ends_line) = (piece.trim_ascii(), is_last || piece.ends_with(b"\n"));
            let is_native = line.starts_with(NATIVE_START) && line.ends_with(b"}");
            if is_new_line && ends_line && is_native && (self.take)(line) {
                continue;
            } else if is_new_line {
                is_part = matches!(line, [] | [b'{'] | [b'"' | b'}' | b'[' | b']', ..]);
            }
            piece.iter().for_each(|byte| self.scan(&mut scanner, *byte));
            is_new_line = ends_line;
            if ends_line {
                let is_cut_short =
                    scanner.event.is_some_and(|(_, is_on_one_line)| is_on_one_line || is_last);
                let is_junk = !is_part && !scanner.has_found && scanner.event.is_none();
                self.skipped += u64::from(is_cut_short || is_junk);
                if is_cut_short {
                    scanner.restart();
                }
                (scanner.string, scanner.is_escaped, scanner.has_found) = (None, false, false);
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn scan(&mut self, scanner: &mut Scanner, byte: u8) {
        let at = scanner.text.len();
        scanner.text.push(byte);
        match (scanner.string, byte) {
            _ if at > LARGEST || scanner.objects.len() > DEEPEST => {
                self.skipped += u64::from(scanner.event.is_some());
                scanner.restart();
            }
            (Some(_), _) if scanner.is_escaped => scanner.is_escaped = false,
            (Some(_), b'\\') => scanner.is_escaped = true,
            (Some(start), b'"') => {
                scanner.string = None;
                // What a request's body holds is a stranger's text, whatever it looks like.
                if scanner.event.is_none() {
                    self.end_string(scanner, start);
                }
            }
            (None, b'"') => scanner.string = Some(at),
            (None, b'{') => scanner.objects.push(at),
            (None, b'}') => {
                let start = scanner.objects.pop().unwrap_or_default();
                if scanner.event.is_some_and(|(depth, _)| depth > scanner.objects.len()) {
                    self.skipped += u64::from(!(self.take)(&scanner.text[start..]));
                    scanner.restart();
                }
            }
            _ => {}
        }
    }

    fn end_string(&mut self, scanner: &mut Scanner, start: usize) {
        let string = &scanner.text[start..];
        if let Some(object) = scanner.objects.last().filter(|_| TELLTALES.contains(&string)) {
            let is_on_one_line = !scanner.text[*object..].contains(&b'\n');
            scanner.event = Some((scanner.objects.len(), is_on_one_line));
        } else if memmem::find(string, br#"\"auditID\":"#).is_some() {
            let quoted = serde_json::from_slice::<String>(string).unwrap_or_default();
            self.skipped +=
                u64::from(!(quoted.trim_end().ends_with('}') && (self.take)(quoted.as_bytes())));
            scanner.restart();
        }
    }
}

impl Scanner {
    fn restart(&mut self) {
        self.text.clear();
        self.objects.clear();
        (self.string, self.event, self.has_found) = (None, None, true);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn ids(log: &str) -> (Vec<u64>, u64) {
        let mut ids = Vec::new();
        let mut records = Records::new(|record: &[u8]| {
            serde_json::from_slice::<Value>(record)
                .map(|it| ids.extend(it["auditID"].as_u64()))
                .is_ok()
        });
        records.read(log.as_bytes()).unwrap();
        let skipped = records.skipped;
        (ids, skipped)
    }

    fn event(id: u64) -> String {
        let forged = json!({ "auditID": 99, "quoted": r#"{"auditID":99} " { \"#});
        format!(r#"{{"kind":"Event","auditID":{id},"requestObject":{forged}}}"#)
    }

    #[test]
    fn every_way_to_save_a_log_gives_the_same_events() {
        let lines = [1, 2].map(event);
        let values = lines.clone().map(|line| serde_json::from_str::<Value>(&line).unwrap());
        let wrapped = json!({ "events": lines.clone().map(|line| json!({ "message": line })) });
        for log in [
            lines.join("\n"),
            lines.join("\r\n") + "\r\n\r\n",
            lines.concat(),
            format!("[pod/a] {}\n2030-01-01T00:00:00Z {}\n", lines[0], lines[1]),
            format!("{:#}\n{:#}", values[0], values[1]),
            format!("{:#}", json!(values)),
            json!({ "kind": "EventList", "items": values }).to_string(),
            wrapped.to_string(),
            format!("{wrapped:#}"),
        ] {
            assert_eq!(ids(&log), (vec![1, 2], 0), "{log}");
        }
    }

    #[test]
    fn a_line_that_is_cut_anywhere_is_counted_and_costs_no_other() {
        for length in 2..event(2).len() {
            let cut = &event(2)[..length];
            assert_eq!(
                ids(&format!("x {}\n{cut}\nx {}\nan \" {{ aside", event(1), event(3))),
                (vec![1, 3], 2),
                "{cut}"
            );
        }
    }
}
