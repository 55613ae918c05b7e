//! What follows the table: counts by signing key, and what to do next.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use chrono::NaiveDate;
use sa_audit::scan::{Row, Scan};
use sa_policy::Reason;

use super::{Concern, Rules};
use crate::output::{self, count};

/// Tenants can make up key ids without end.
const MOST_KEYS: usize = 20;

pub(super) fn write(
    out: &mut dyn Write,
    found: &Scan,
    namespace: &str,
    rules: Rules,
    horizon: NaiveDate,
) -> io::Result<()> {
    writeln!(out)?;
    by_key(out, &found.rows)?;

    let whose = if rules == Rules::Stock {
        "kube-controller-manager's rules (--rules=stock)"
    } else {
        "sa-controller-manager's rules (--rules=ours)"
    };
    writeln!(out, "\n{}. Dates follow {whose}.", count(found.rows.len(), "token Secret"))?;
    let scope = if namespace.is_empty() { "-A".into() } else { format!("-n {namespace}") };
    let keep = if rules == Rules::Stock {
        "use it"
    } else {
        "annotate it sa-controller-manager/keep=true"
    };
    let advice = [
        (Concern::Dead, format!("dead: delete what is not needed, then run `sa-controller-manager reissue --dead {scope}`")),
        (Concern::Expiring, format!("invalidated by {horizon}: to keep one, remove any invalid-since label and {keep}")),
        (Concern::Foreign, "issued for another Secret or account: see -o wide, and create each again without its data".into()),
        (Concern::Empty, "empty: `kubectl events` in its namespace may say why".into()),
    ];
    let mut settled = true;
    for (concern, advice) in advice {
        let affected = found.rows.iter().filter(|row| concern.applies(row, horizon)).count();
        if affected > 0 {
            settled = false;
            writeln!(out, "  {affected} {}", output::escape_controls(&advice))?;
        }
    }
    if !found.tracked {
        writeln!(
            out,
            "  The cleaner will do nothing: the tracking ConfigMap in kube-system holds no date."
        )?;
    }
    match found.gaps.is_empty() {
        false => writeln!(
            out,
            "  This audit is incomplete; standard error says what it could not find out."
        ),
        true if settled => writeln!(out, "  Nothing needs attention."),
        true => Ok(()),
    }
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
        keys.entry(row.key_id.as_deref().unwrap_or("(none)")).or_default()[column] += 1;
    }
    let mut keys = Vec::from_iter(keys);
    // Keys with tokens that would be lost come first, so they are the last to be cut.
    keys.sort_by_key(|(_, [working, invalidated, dead, unknown])| {
        std::cmp::Reverse((working + invalidated + unknown, *dead))
    });
    let headers =
        ["SIGNING KEY", "WORKING", "INVALIDATED", "DEAD", "UNKNOWN"].map(String::from).to_vec();
    let line = |(key, counts): &(&str, [usize; 4])| {
        [key.to_string()].into_iter().chain(counts.map(|n| n.to_string())).collect()
    };
    output::table(out, [headers].into_iter().chain(keys.iter().take(MOST_KEYS).map(line)))?;
    match keys.len().saturating_sub(MOST_KEYS) {
        0 => Ok(()),
        more => writeln!(out, "and {} more; -o wide shows each token's", count(more, "key")),
    }
}
