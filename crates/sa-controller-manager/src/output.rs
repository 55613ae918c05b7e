//! Writing for people and for programs. Results go to standard output, everything else to
//! standard error.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, BufWriter, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

/// Between the columns of a table.
pub const PADDING: usize = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Runs `write` on standard output. A reader that stops early, like `head`, is no error.
pub fn results(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_controls(&text.to_string()));
}

pub fn json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub fn table(out: &mut dyn Write, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = TabWriter::new(out).padding(PADDING);
    for row in rows {
        writeln!(
            table,
            "{}",
            Vec::from_iter(row.iter().map(|cell| escape_controls(cell))).join("\t")
        )?;
    }
    table.flush()
}

/// Such as `1 token` or `2 tokens`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Keeps text that came from outside on one line, and from steering the terminal.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|c| if steers(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// Shown only on a terminal, and cleared when dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let bar = ProgressBar::no_length();
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    pub fn update(&self, stage: &'static str, done: usize, total: Option<usize>) {
        if self.0.is_hidden() {
            return;
        }
        if self.0.message() != stage {
            let template = if total.is_some() {
                "{msg} {bar:30} {pos}/{len}"
            } else {
                "{spinner} reading {msg}: {pos}"
            };
            self.0.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
            self.0.set_message(stage);
            self.0.set_position(0);
            total.inspect(|total| self.0.set_length(*total as u64));
        }
        self.0.set_position(done as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
