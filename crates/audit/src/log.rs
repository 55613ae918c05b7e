//! Who has used each token, going by the API server's audit log.
//!
//! Memory is bounded whatever the log holds: by the tokens, and by the limits here and in
//! [`distinct`].

mod distinct;
mod event;
mod records;

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, BufRead, BufReader, Read},
};

use distinct::Distinct;
use encoding_rs_io::DecodeReaderBytesBuilder;
use event::{Credential, Request};
use flate2::bufread::MultiGzDecoder;
use records::Records;
use sa_policy::Time;
use sa_runtime::Key;

use crate::scan::Scan;

const MOST_PER_TOKEN: usize = 20;
const MOST_IN_ALL: usize = 50_000;
const LONGEST_TEXT: usize = 200;
/// Stands for the callers beyond those limits.
const OTHERS: &str = "(others)";

#[derive(Clone, Debug)]
pub struct Caller {
    pub who: Who,
    pub requests: u64,
    pub last_seen: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Who {
    pub user_agent: String,
    pub source_ip: String,
}

/// What the files covered.
#[derive(Debug, Default)]
pub struct Coverage {
    pub span: Option<(Time, Time)>,
    pub events: u64,
    pub skipped_lines: u64,
    /// By account, those who go on using a Pod's token long after it was replaced.
    pub stale: BTreeMap<Key, Vec<Caller>>,
}

pub struct Reader<'a> {
    scan: &'a mut Scan,
    /// Empty for all.
    namespace: &'a str,
    coverage: Coverage,
    /// Indexes into `callers`.
    by_credential: HashMap<Credential, Vec<u32>>,
    callers: Vec<Caller>,
    requests: Distinct,
}

impl<'a> Reader<'a> {
    /// The scan's rows must still be in key order.
    pub fn new(scan: &'a mut Scan, namespace: &'a str) -> Self {
        let (coverage, by_credential, callers, requests) = Default::default();
        Self { scan, namespace, coverage, by_credential, callers, requests }
    }

    /// Takes plain text or gzip, in UTF-8 or with a byte order mark.
    pub fn read(&mut self, file: impl Read) -> io::Result<()> {
        let mut file = BufReader::with_capacity(1 << 16, file);
        let bytes: Box<dyn Read> = match file.fill_buf()? {
            [0x1f, ..] => Box::new(MultiGzDecoder::new(file)),
            _ => Box::new(file),
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let (before, mut failure) = (self.coverage.events, None);
        let mut records = Records::new(|record: &[u8]| {
            let Some((time, requests)) = event::read(record) else { return false };
            self.coverage.events += 1;
            let (first, last) = self.coverage.span.unwrap_or((time, time));
            self.coverage.span = Some((first.min(time), last.max(time)));
            for request in requests {
                failure = failure.take().or(self.count(request, time).err());
            }
            true
        });
        records.read(BufReader::with_capacity(1 << 18, text))?;
        self.coverage.skipped_lines += records.skipped;
        if self.coverage.events == before {
            return Err(io::Error::other(
                "it holds no audit event; give the API server's JSON log, plain or gzipped, or a \
                 JSON export from EKS, GKE or AKS",
            ));
        }
        failure.map_or(Ok(()), Err)
    }

    fn count(
        &mut self,
        Request { id, credential, mut who }: Request,
        time: Time,
    ) -> io::Result<()> {
        let is_wanted = match &credential {
            Credential::Legacy(secret) => self.scan.row(secret).is_some(),
            Credential::Stale(account) => ["", account.namespace()].contains(&self.namespace),
        };
        if !is_wanted {
            return Ok(());
        }
        for text in [&mut who.user_agent, &mut who.source_ip] {
            *text = text[..text.floor_char_boundary(LONGEST_TEXT)].into();
        }
        let (callers, is_full) = (&mut self.callers, self.by_credential.len() >= MOST_IN_ALL);
        let credential = match credential {
            Credential::Stale(_) if is_full && !self.by_credential.contains_key(&credential) => {
                Credential::Stale(Key::new("", OTHERS))
            }
            credential => credential,
        };
        let known = self.by_credential.entry(credential).or_default();
        let find = |who: &Who| known.iter().copied().find(|at| callers[*at as usize].who == *who);
        if find(&who).is_none() && (known.len() >= MOST_PER_TOKEN || callers.len() >= MOST_IN_ALL) {
            who = Who { user_agent: OTHERS.into(), ..Who::default() };
        }
        let at = find(&who).unwrap_or_else(|| {
            callers.push(Caller { who, requests: 0, last_seen: time });
            known.push(callers.len() as u32 - 1);
            callers.len() as u32 - 1
        });
        callers[at as usize].last_seen = callers[at as usize].last_seen.max(time);
        self.requests.insert(at, id)
    }

    /// Gives the rows their callers, the busiest first.
    pub fn finish(mut self) -> io::Result<Coverage> {
        self.requests.for_each(|at| self.callers[at as usize].requests += 1)?;
        let collect = |known: Vec<u32>| {
            let mut callers =
                Vec::from_iter(known.iter().map(|at| self.callers[*at as usize].clone()));
            callers.sort_by(|one, other| {
                other.requests.cmp(&one.requests).then(one.who.cmp(&other.who))
            });
            callers
        };
        // The log names a Secret for a legacy token alone.
        for row in self.scan.rows.iter_mut().filter(|row| row.facts().issued_to().is_some()) {
            let known = self.by_credential.remove(&Credential::Legacy(row.key.clone()));
            row.callers = Some(collect(known.unwrap_or_default()));
        }
        for (credential, known) in self.by_credential {
            if let Credential::Stale(account) = credential {
                self.coverage.stale.insert(account, collect(known));
            }
        }
        Ok(self.coverage)
    }
}
