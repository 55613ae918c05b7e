//! Scanning for a command: with progress, and with all that is asked about who uses each token.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::Args;
use sa_audit::{
    log::{self, Coverage},
    scan::{Gaps, Questions, Row, Scan, Scope, Topic, scan},
};
use sa_policy::expiry;
use sa_runtime::Client;

use crate::output::{self, Progress, count};

#[derive(Args)]
#[command(next_help_heading = "Finding a token's users")]
pub struct UsersFlags {
    /// Look for each token in all other Secrets and ConfigMaps.
    #[arg(long)]
    find_copies: bool,

    /// Find each token's callers in an audit log: the API server's, or an export from EKS, GKE or AKS.
    /// It may be gzipped, - is standard input, and the flag may be repeated.
    #[arg(long, value_name = "FILE")]
    audit_log: Vec<PathBuf>,
}

impl UsersFlags {
    /// For a command that is advised, so that it spares the same copies.
    pub fn arguments(&self) -> Option<String> {
        self.find_copies.then(|| "--find-copies".into())
    }

    pub async fn scan(
        &self,
        client: &Client,
        scope: &Scope,
        questions: Questions,
    ) -> Result<(Scan, Option<Coverage>)> {
        let context = |path: &PathBuf| format!("--audit-log {}", path.display());
        // A mistyped name should not wait for the scan.
        let sizes = self.audit_log.iter().filter(|path| *path != "-");
        let sizes =
            sizes.map(|path| path.metadata().map(|file| file.len()).with_context(|| context(path)));
        let total = sizes.sum::<Result<u64>>()?;

        let progress = Progress::start();
        let questions = Questions { users: true, copies: self.find_copies, ..questions };
        let mut found = scan(client, scope, questions, &|stage, done, total| {
            progress.update(stage, done, total)
        })
        .await?;
        if self.audit_log.is_empty() {
            return Ok((found, None));
        }
        let (mut reader, mut done) = (log::Reader::new(&mut found, &scope.namespace), 0);
        let mut advance = |bytes: usize| {
            done += bytes as u64;
            let total = (done <= total).then_some((total >> 20) as usize);
            progress.update("audit logs, in MiB", (done >> 20) as usize, total);
        };
        for path in &self.audit_log {
            let file: Box<dyn Read> = if path == "-" {
                Box::new(io::stdin())
            } else {
                Box::new(File::open(path).with_context(|| context(path))?)
            };
            reader.read(Counted(file, &mut advance)).with_context(|| context(path))?;
        }
        let coverage = reader.finish()?;
        drop(progress);
        let (first, last) = coverage.span.unwrap_or_default();
        output::remark(format!(
            "The audit log has {} from {} to {}; {} skipped. It says nothing of other times, or \
             of requests that the audit policy leaves out.",
            count(coverage.events as usize, "event"),
            expiry::format(first),
            expiry::format(last),
            count(coverage.skipped_lines as usize, "line"),
        ));
        Ok((found, Some(coverage)))
    }
}

struct Counted<R, F>(R, F);

impl<R: Read, F: FnMut(usize)> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1(*length))
    }
}

/// Says what could not be found out, and returns whether the command is complete all the same.
pub fn report(gaps: &Gaps, needed: &[Topic]) -> bool {
    let [serious, minor] = gaps.split(needed);
    serious.iter().for_each(|gap| output::remark(format!("incomplete: {gap}")));
    minor.iter().for_each(|gap| output::remark(format!("note: {gap}")));
    serious.is_empty()
}

/// Its workloads, copies and callers, as far as they are kept, and how many there are in all.
pub fn users(row: &Row) -> (Vec<String>, usize) {
    let (workloads, copies) = (row.users.as_ref().map(|users| &users.all), row.copies.as_ref());
    let mut names = Vec::from_iter(workloads.into_iter().flat_map(|it| it.names.clone()));
    names.extend(copies.into_iter().flat_map(|it| &it.names).map(|copy| format!("copy:{copy}")));
    let unnamed: usize =
        workloads.into_iter().chain(copies).map(|it| it.count - it.names.len()).sum();
    names.extend(row.callers.iter().flatten().map(|caller| {
        let product = caller.who.user_agent.split(' ').next().unwrap_or_default();
        format!("{product}@{}", caller.who.source_ip)
    }));
    let total = names.len() + unnamed;
    (names, total)
}

/// The first `most` of those, for a table.
pub fn users_cell(row: &Row, most: usize) -> String {
    let (mut names, total) = users(row);
    names.truncate(most);
    match total - names.len() {
        _ if total == 0 => if row.users.is_some() { "none-found" } else { "unknown" }.into(),
        0 => names.join(","),
        more => format!("{},+{more}", names.join(",")),
    }
}
