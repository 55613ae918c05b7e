//! Kubernetes' ServiceAccount controllers as one small binary.

mod cli;
mod commands;
mod flags;
mod inputs;
mod logging;
mod output;
mod reload;
mod service;

fn main() -> std::process::ExitCode {
    cli::main()
}
