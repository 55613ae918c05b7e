//! Logs on standard error, as text or as JSON with Kubernetes' keys.
//!
//! Only this project's crates can log. Libraries print whole responses, tokens included, so no
//! verbosity and no environment variable lets them through.

use std::fmt;

use chrono::{SecondsFormat, Utc};
use clap::Args;
use serde_json::{Map, Value};
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

use crate::output::Format;

/// Tenants choose some of what is logged.
const LONGEST_VALUE: usize = 2048;

#[derive(Args)]
pub struct LogFlags {
    /// How log lines are written.
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: Format,

    /// Verbosity: 0 logs what happens to credentials, 2 every write, 4 every request.
    #[arg(short, long, value_name = "LEVEL", default_value_t = 0)]
    v: u32,
}

impl LogFlags {
    /// A command says what matters in its output, so its log is off by default.
    pub fn install_if_verbose(&self) {
        if self.v > 0 {
            self.install();
        }
    }

    pub fn install(&self) {
        let level = match self.v {
            0..2 => Level::INFO,
            2..4 => Level::DEBUG,
            4.. => Level::TRACE,
        };
        let lines = tracing_subscriber::fmt::layer()
            .log_internal_errors(false)
            .with_writer(std::io::stderr)
            .event_format(self.logging_format);
        tracing_subscriber::registry()
            .with(lines)
            .with(Targets::new().with_target("sa_", level))
            .init();
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Format
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let (level, now) = (*event.metadata().level(), Utc::now());
        match self {
            Self::Text => {
                write!(
                    line,
                    "{} {level:<5} {}",
                    now.to_rfc3339_opts(SecondsFormat::Millis, true),
                    fields.message
                )?;
                for (name, value) in fields.others {
                    let bare = !value.is_empty()
                        && value.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"');
                    if bare {
                        write!(line, " {name}={value}")
                    } else {
                        write!(line, " {name}={value:?}")
                    }?;
                }
                writeln!(line)
            }
            Self::Json => {
                let verbosity = match level {
                    Level::TRACE => 4,
                    Level::DEBUG => 2,
                    _ => 0,
                };
                let mut object = Map::from_iter(
                    fields.others.into_iter().map(|(name, value)| (name.into(), value.into())),
                );
                object.insert("ts".into(), (now.timestamp_micros() as f64 / 1000.).into());
                object.insert("level".into(), level.as_str().to_lowercase().into());
                object.insert("v".into(), verbosity.into());
                object.insert("msg".into(), fields.message.into());
                writeln!(line, "{}", Value::Object(object))
            }
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<(&'static str, String)>,
}

impl tracing::field::Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let kept = &value[..value.floor_char_boundary(LONGEST_VALUE)];
        self.others.push((field.name(), [kept, if kept == value { "" } else { "..." }].concat()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            _ => self.record_str(field, &format!("{value:?}")),
        }
    }
}
