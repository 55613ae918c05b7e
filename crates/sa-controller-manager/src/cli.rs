//! The command line: parsing, dispatch and exit codes.

use std::{env, process::ExitCode};

use clap::{
    CommandFactory, Parser, Subcommand,
    error::{ContextKind, ErrorKind},
};

use crate::{
    Outcome, Usage,
    commands::{audit, check, convert, inspect, keys, reissue, retire, run, signer},
    flags::RunFlags,
    output,
};

const EXIT_ERROR: u8 = 1;
const EXIT_USAGE: u8 = 2;
const EXIT_FINDINGS: u8 = 3;

/// How some flags begin that a kube-controller-manager's command line has, and what to do instead.
const STOCK_FLAGS: [(&str, &str); 7] = [
    ("--master", "use --server"),
    ("--bind-address", "use --metrics-bind-address"),
    ("--secure-port", "use --metrics-bind-address"),
    ("--auth", "leave it out, since the metrics port has no authentication"),
    ("--cluster-", "leave it out, since it is for other controllers"),
    ("--service-cluster-", "leave it out, since it is for other controllers"),
    (
        "--use-service-account-credentials",
        "leave it out, since all controllers here share one identity",
    ),
];

/// Runs Kubernetes' ServiceAccount controllers: default accounts, token Secrets, legacy-token
/// tracking and clean-up, and the root CA. Also renews and expires token Secrets that ask for it.
///
/// Flags are spelled as in kube-controller-manager, with Go durations (90s, 1h30m) and booleans.
#[derive(Parser)]
#[command(name = sa_controllers::NAME, version, args_override_self = true, max_term_width = 100)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    run: RunFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Check, without changing anything, that the controllers would work with these flags
    Check(Box<check::CheckFlags>),
    /// List token Secrets: which never expire, what they may do, and who uses them
    Audit(audit::AuditFlags),
    /// Replace permanent tokens with short-lived ones that are renewed in place
    Convert(convert::ConvertFlags),
    /// Disable tokens reversibly, now or on a date, and later delete them
    Retire(retire::RetireFlags),
    /// Give token Secrets a new token from the current key
    Reissue(reissue::ReissueFlags),
    /// Explain and verify a ServiceAccount token, from a Secret or standard input
    Inspect(inspect::InspectFlags),
    /// Sign tokens for kube-apiserver on a Unix socket (ExternalJWTSigner)
    Signer(signer::SignerFlags),
    /// List, rotate and retire the keys in the signer's key file
    #[command(subcommand)]
    Keys(keys::KeysCommand),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let outcome = match Cli::try_parse() {
        _ if let Some(usage) = misplaced_credential() => Err(usage.into()),
        Ok(cli) => execute(cli),
        Err(error)
            if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) =>
        {
            error.exit()
        }
        Err(error) => Err(one_line(error).into()),
    };
    match outcome {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::Incomplete) => EXIT_ERROR.into(),
        Ok(Outcome::Findings) => EXIT_FINDINGS.into(),
        Err(error) => {
            output::remark(format!("error: {error:#}"));
            if error.is::<Usage>() { EXIT_USAGE } else { EXIT_ERROR }.into()
        }
    }
}

fn execute(cli: Cli) -> anyhow::Result<Outcome> {
    // The API server is the limit long before one thread is, and one thread is the cheapest. Only
    // signing uses more.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match cli.command {
        None => runtime.block_on(run::run(cli.run)),
        Some(Command::Check(flags)) => runtime.block_on(check::run(*flags)),
        Some(Command::Audit(flags)) => runtime.block_on(audit::run(flags)),
        Some(Command::Convert(flags)) => runtime.block_on(convert::run(flags)),
        Some(Command::Retire(flags)) => runtime.block_on(retire::run(flags)),
        Some(Command::Reissue(flags)) => runtime.block_on(reissue::run(flags)),
        Some(Command::Inspect(flags)) => runtime.block_on(inspect::run(flags)),
        Some(Command::Signer(flags)) => runtime.block_on(signer::run(flags)),
        Some(Command::Keys(command)) => runtime.block_on(keys::run(command)),
        Some(Command::Completion { shell }) => completion(shell),
    };
    runtime.shutdown_background();
    outcome
}

fn completion(shell: clap_complete::Shell) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), sa_controllers::NAME, &mut script);
    // For bash, clap_complete spells a hyphenated program's name in two ways that must be one.
    let script = String::from_utf8(script)?
        .replace("sa__subcmd__controller__subcmd__manager", "sa__controller__manager");
    output::results(|out| out.write_all(script.as_bytes()))?;
    Ok(Outcome::Success)
}

/// Errors quote arguments and paths, so one that is really a credential must not get that far.
fn misplaced_credential() -> Option<Usage> {
    // A JWT, a PEM key and a kubeconfig, each plain and in base64.
    const SIGNS: [&str; 6] = [
        "eyJhbGci",
        "ZXlKaGJH",
        "PRIVATE KEY-",
        "LS0tLS1CRUdJTi",
        "current-context",
        "YXBpVmVyc2lvbj",
    ];
    let all = Vec::from_iter(env::args_os());
    let is_token = |at: usize| {
        all[at.saturating_sub(1)] == "--token" || all[at].to_string_lossy().starts_with("--token=")
    };
    let arguments = (0..all.len())
        .filter(|at| !is_token(*at))
        .map(|at| (format!("argument {at}"), all[at].clone()));
    let variable = env::var_os("KUBECONFIG").map(|text| ("KUBECONFIG".to_owned(), text));
    let (place, _) = arguments.chain(variable).find(|(_, text)| {
        let text = text.to_string_lossy();
        text.len() > 100 && SIGNS.iter().any(|sign| text.contains(sign))
    })?;
    Some(Usage(format!(
        "{place} holds a credential itself; name a file for a key or a kubeconfig, and give \
         `inspect` its token on standard input"
    )))
}

fn one_line(mut error: clap::Error) -> Usage {
    if let Some(command) = error
        .get(ContextKind::InvalidSubcommand)
        .filter(|_| error.kind() == ErrorKind::ArgumentConflict)
    {
        return Usage(format!(
            "flags go after the command, as in `{} {command} --FLAG`",
            sa_controllers::NAME
        ));
    }
    let is_command = |word: &_| word != "check" && Cli::command().find_subcommand(word).is_some();
    let is_stock =
        error.kind() == ErrorKind::UnknownArgument && !env::args_os().any(|it| is_command(&it));
    let unknown = error.get(ContextKind::InvalidArg).map_or_default(ToString::to_string);
    let help = match STOCK_FLAGS.iter().find(|(flag, _)| unknown.starts_with(flag)) {
        Some((_, fix)) if is_stock => {
            return Usage(format!(
                "{unknown} is kube-controller-manager's, and not taken here; {fix}"
            ));
        }
        _ if is_stock && error.get(ContextKind::SuggestedArg).is_none() => {
            "if it is for kube-controller-manager's other controllers, leave it out; see --help"
        }
        _ => "see --help",
    };
    error.remove(ContextKind::Suggested);
    error.remove(ContextKind::Usage);
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with("For more information"))
        .collect();
    Usage(format!("{}; {help}", lines.join("; ").replace(":;", ":")))
}
