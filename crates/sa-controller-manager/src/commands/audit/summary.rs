//! What follows the table: counts by signing key, and what to do next.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use chrono::TimeDelta;
use sa_audit::scan::{Origin, Row, Scope};
use sa_policy::{
    Lifespan, Reason, Setting, cleanup,
    expiry::{self, Deletion, Verdict},
    health::Found,
};

use super::{Concern, Report, Rules};
use crate::{
    commands::lookup,
    output::{self, count},
};

const UNUSED_DAYS: i64 = 90;
/// Tenants can make up key ids without end.
const MOST_KEYS: usize = 20;
const LONGEST_KEY_ID: usize = 80;

/// Each token is in one group at most, in this order of advice.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Unused,
    Mounted,
    Frozen,
    UsedOutside,
    Quiet,
    Foreign,
    DeadAndNeeded,
    DeadAndStuck,
    Dead,
    Misspelt,
    RenewedUnseen,
    Empty,
    Refused,
    Overdue,
    Expiring,
    TakenByCleaner,
    Deletable,
}

pub(super) fn write(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    let Report { found, horizon, flags, .. } = report;
    writeln!(out)?;
    by_key(out, &found.rows)?;

    let having =
        |concern: Concern| found.rows.iter().filter(move |row| concern.applies(row, *horizon));
    let both =
        having(Concern::Permanent).filter(|row| Concern::Privileged.applies(row, *horizon)).count();
    let (permanent, privileged) =
        (having(Concern::Permanent).count(), having(Concern::Privileged).count());
    let at_least =
        if found.rows.iter().all(|row| row.privilege.is_known) { "" } else { "at least " };
    let total = count(found.rows.len(), "token Secret");
    writeln!(
        out,
        "\n{total}: {permanent} permanent, {at_least}{privileged} privileged, {at_least}{both} \
         both."
    )?;

    let mut groups = BTreeMap::<Group, (usize, &Row)>::new();
    for row in &found.rows {
        group(row, report)
            .into_iter()
            .for_each(|group| groups.entry(group).or_insert((0, row)).0 += 1);
    }
    for (group, (size, riskiest)) in &groups {
        let (what, next) = advice(*group, riskiest, report);
        writeln!(out, "  {size} {what}\n      {}", output::escape_controls(&next))?;
    }
    if found.tracked_since == Found::Missing {
        writeln!(
            out,
            "  The cleaner will do nothing: the tracking ConfigMap in kube-system holds no date."
        )?;
    }
    if !found.gaps.0.is_empty() {
        writeln!(out, "  Some things are unknown; standard error says which, and why.")?;
    } else if groups.is_empty() {
        writeln!(out, "  Nothing needs attention.")?;
    }
    stale_users(out, report)?;
    let cleaner = if flags.rules == Rules::Stock {
        "the stock cleaner (--rules=stock)"
    } else {
        "our cleaner (--rules=ours)"
    };
    writeln!(
        out,
        "Privilege is from RBAC; other authorizers are not seen. Dates marked if-idle follow \
         {cleaner}."
    )
}

fn group(row: &Row, report: &Report<'_>) -> Option<Group> {
    let (facts, now) = (row.facts(), report.now);
    let is = |concern: Concern| concern.applies(row, report.horizon);
    let is_unused = cleanup::is_unused(
        facts,
        TimeDelta::days(UNUSED_DAYS),
        report.found.tracked_since.known(),
        now,
    );
    let has_users = lookup::users(row).1 > 0;
    let was_used_lately =
        row.last_used.is_some_and(|day| (now.date_naive() - day).num_days() <= UNUSED_DAYS);
    let is_needed = has_users || was_used_lately;
    let is_cleaners = row.origin == Some(Origin::Auto) && facts.terms().disabled_by.is_none();
    Some(match facts.lifespan() {
        _ if is(Concern::Dead)
            && (is_needed || row.users.is_none() || facts.renews())
            && row.obstacle.is_none()
            && !facts.is_invalidated() =>
        {
            Group::DeadAndNeeded
        }
        _ if is(Concern::Dead) && has_users => Group::DeadAndStuck,
        _ if is(Concern::Dead) => Group::Dead,
        _ if facts.terms().lifetime == Setting::Unusable
            || facts.terms().expires == Setting::Unusable =>
        {
            Group::Misspelt
        }
        Some(Lifespan::Renewing) if row.is_frozen() => Group::RenewedUnseen,
        _ if is(Concern::Empty) => Group::Empty,
        _ if is(Concern::Foreign) => Group::Foreign,
        _ if is(Concern::Refused) => Group::Refused,
        Some(Lifespan::Disabled) if is_cleaners && has_users => Group::TakenByCleaner,
        Some(Lifespan::Disabled)
            if !row.is_mounted() && expiry::deletion(facts, now) == Deletion::Allowed =>
        {
            Group::Deletable
        }
        _ if expiry::decide(facts, now) == Verdict::Expire => Group::Overdue,
        Some(Lifespan::Expiring | Lifespan::Renewing) if is(Concern::Expiring) => Group::Expiring,
        _ if !is(Concern::Permanent) => return None,
        _ if row.is_frozen() => Group::Frozen,
        _ if row.is_mounted() => Group::Mounted,
        _ if is_needed => Group::UsedOutside,
        _ if is_unused == Some(true) => Group::Unused,
        _ => Group::Quiet,
    })
}

/// What the group's tokens have in common, and the next command. One that takes names has the first.
fn advice(group: Group, first: &Row, report: &Report<'_>) -> (String, String) {
    let all = arguments(report);
    let one = format!("-n {} {}", first.key.namespace(), first.key.name());
    let (ours, date) = (sa_controllers::NAME, (report.now + TimeDelta::days(30)).date_naive());
    match group {
        Group::Unused => (
            format!(
                "permanent and unused for {UNUSED_DAYS} days. Disable them, which can be undone:"
            ),
            format!("{ours} retire --unused-for {UNUSED_DAYS}d {all}"),
        ),
        Group::Mounted => (
            "permanent and named by workloads. Make them renew:".into(),
            format!("{ours} convert --mounted {all}"),
        ),
        Group::Frozen => (
            "permanent and read from a variable or through subPath. Mount each whole and convert \
             it, or set a date:"
                .into(),
            format!("{ours} retire --on {date} {one}"),
        ),
        Group::RenewedUnseen => (
            "renewing, but read from a variable or through subPath, so Pods miss renewals. Mount \
             each whole, or:"
                .into(),
            format!("{ours} convert --undo {one}"),
        ),
        Group::Misspelt => (
            "with a lifetime or an expiry date that cannot be read. Correct each annotation:"
                .into(),
            format!("kubectl describe secret {one} | grep {ours}/"),
        ),
        Group::DeadAndStuck => (
            "dead and in use, but in no state to be reissued. See why, and create each again:"
                .into(),
            format!("{ours} reissue {one}"),
        ),
        Group::UsedOutside => (
            "permanent and used, but not by a known workload. Tell each one's users, and set a \
             date:"
                .into(),
            format!("{ours} retire --on {date} {one}"),
        ),
        Group::Quiet => (
            format!(
                "permanent with no sign of use, though not for {UNUSED_DAYS} days yet. Disable \
                 each, which can be undone:"
            ),
            format!("{ours} retire {one}"),
        ),
        Group::Foreign => (
            "issued for another Secret or account. See which, and create each again without its \
             data:"
                .into(),
            format!("{ours} inspect {one}"),
        ),
        Group::DeadAndNeeded => (
            "dead, and perhaps still wanted. Replace each:".into(),
            format!("{ours} reissue {one}"),
        ),
        Group::Dead => {
            ("dead, and of no use. Delete each:".into(), format!("kubectl delete secret {one}"))
        }
        Group::Empty => (
            "empty. Events may say why:".into(),
            format!(
                "kubectl events -n {} --for secret/{}",
                first.key.namespace(),
                first.key.name()
            ),
        ),
        Group::Refused => (
            "disabled, but tried since. Look for its holder in a log from before then, since \
             refusals name no token:"
                .into(),
            format!("{ours} audit --find-copies --audit-log FILE -o wide {one}"),
        ),
        Group::Overdue => (
            "past the expiry date and not disabled, so no token-expiry-controller is at work. Do \
             it now:"
                .into(),
            format!("{ours} retire --due {all}"),
        ),
        Group::Expiring => (
            format!("to expire by {}. If one needs more time:", report.horizon),
            format!("{ours} retire --on DATE {one}"),
        ),
        Group::TakenByCleaner => (
            "disabled by the cleaner, though something refers to them. Revive each:".into(),
            format!("{ours} retire --undo {one}"),
        ),
        Group::Deletable => (
            "disabled for over a week, and not missed. Delete them:".into(),
            format!("{ours} retire --delete {all}"),
        ),
    }
}

/// The audit's own scope, so that a command reaches no token that was left out of it.
fn arguments(report: &Report<'_>) -> String {
    let Scope { namespace, selector, names } = &report.scope;
    let mut words =
        vec![if namespace.is_empty() { "-A".into() } else { format!("-n {namespace}") }];
    words.extend(
        selector.iter().map(|selector| format!("-l '{}'", selector.replace('\'', r"'\''"))),
    );
    words.extend(names.iter().cloned().chain(report.flags.users.arguments()));
    words.join(" ")
}

pub(super) fn stale_users(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    let Some(stale) = report.log.as_ref().map(|log| &log.stale).filter(|stale| !stale.is_empty())
    else {
        return Ok(());
    };
    writeln!(
        out,
        "\nThese accounts' Pods go on using a token after it is replaced. Have them read the file \
         again:"
    )?;
    let line = |(account, callers): (&sa_runtime::Key, &Vec<sa_audit::log::Caller>)| {
        let requests = callers.iter().map(|caller| caller.requests as usize).sum();
        let agent = callers.first().and_then(|caller| caller.who.user_agent.split(' ').next());
        vec![format!("  {account}"), count(requests, "request"), agent.unwrap_or_default().into()]
    };
    output::table(out, stale.iter().map(line))?;
    writeln!(out)
}

fn by_key(out: &mut dyn Write, rows: &[Row]) -> io::Result<()> {
    let mut keys: BTreeMap<&str, [usize; 4]> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.state != Reason::Empty) {
        let column = match row.state.authenticates() {
            Some(true) => 0,
            Some(false) if row.state.is_dead() => 2,
            Some(false) => 1,
            None => 3,
        };
        keys.entry(row.key_id().unwrap_or("(none)")).or_default()[column] += 1;
    }
    let mut keys = Vec::from_iter(keys);
    // Keys with tokens that would be lost come first, so they are the last to be cut.
    keys.sort_by_key(|(_, [working, invalidated, dead, unknown])| {
        std::cmp::Reverse((working + invalidated + unknown, *dead))
    });
    let headers =
        ["SIGNING KEY", "WORKING", "DISABLED", "DEAD", "UNKNOWN"].map(String::from).to_vec();
    let line = |(key, counts): &(&str, [usize; 4])| {
        [super::table::shorten(key, LONGEST_KEY_ID)]
            .into_iter()
            .chain(counts.map(|n| n.to_string()))
            .collect()
    };
    output::table(out, [headers].into_iter().chain(keys.iter().take(MOST_KEYS).map(line)))?;
    match keys.len().saturating_sub(MOST_KEYS) {
        0 => Ok(()),
        more => writeln!(out, "and {} more; -o wide shows each token's", count(more, "key")),
    }
}
