//! The command line: parsing, dispatch and exit codes.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{
    Parser,
    error::{ContextKind, ErrorKind},
};

use crate::{flags::RunFlags, logging::escape_controls, run};

const EXIT_ERROR: u8 = 1;
const EXIT_USAGE: u8 = 2;

/// Runs Kubernetes' ServiceAccount controllers: default accounts, token Secrets, legacy-token
/// tracking and clean-up, and the root CA.
///
/// Flags are spelled as in kube-controller-manager, with Go durations (90s, 1h30m) and booleans.
#[derive(Parser)]
#[command(name = sa_controllers::NAME, version, args_override_self = true, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    run: RunFlags,
}

/// Flags that parse, but cannot be used as given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        Ok(cli) => execute(cli),
        Err(error)
            if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) =>
        {
            error.exit()
        }
        Err(error) => Err(one_line(error).into()),
    };
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {}", escape_controls(&format!("{error:#}")));
        ExitCode::from(if error.is::<Usage>() { EXIT_USAGE } else { EXIT_ERROR })
    })
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    // The API server is the limit long before one thread is, and one thread is the cheapest.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run::run(cli.run)).map(|()| ExitCode::SUCCESS);
    runtime.shutdown_background();
    outcome
}

fn one_line(mut error: clap::Error) -> Usage {
    error.remove(ContextKind::Usage);
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with("For more information"))
        .collect();
    Usage(format!("{}; see --help", lines.join("; ").replace(":;", ":")))
}
