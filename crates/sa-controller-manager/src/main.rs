//! Kubernetes' ServiceAccount controllers as one small binary.

mod cli;
mod flags;
mod inputs;
mod logging;
mod reload;
mod run;

fn main() -> std::process::ExitCode {
    cli::main()
}
