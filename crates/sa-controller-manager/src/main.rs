//! Kubernetes' ServiceAccount controllers as one small binary.

mod cli;
mod commands;
mod flags;
mod inputs;
mod logging;
mod mount;
mod outcome;
mod output;
mod reload;
mod service;

use outcome::{Outcome, Usage};

// The C library's allocator takes a seventh of the CPU time of a deletion.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
