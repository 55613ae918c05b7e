//! An exact set of requests in fixed memory. What does not fit goes to unnamed temporary files, as
//! sorted runs of hashes.

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use itertools::Itertools;

/// 8 MiB.
const IN_MEMORY: usize = if cfg!(test) { 100 } else { 1 << 19 };

#[derive(Default)]
pub(super) struct Distinct {
    entries: Vec<u128>,
    runs: Vec<(File, usize)>,
}

impl Distinct {
    pub fn insert(&mut self, caller: u32, request: u64) -> io::Result<()> {
        self.entries.push(u128::from(caller) << 64 | u128::from(request));
        if self.entries.len() < IN_MEMORY {
            return Ok(());
        }
        self.spill().map_err(|error| {
            io::Error::other(format!(
                "cannot write a temporary file: {error}; set TMPDIR to a folder with room"
            ))
        })
    }

    fn spill(&mut self) -> io::Result<()> {
        let (mut run, length) = (BufWriter::new(tempfile::tempfile()?), self.entries.len());
        self.entries.sort_unstable();
        self.entries.drain(..).try_for_each(|entry| run.write_all(&entry.to_ne_bytes()))?;
        run.rewind()?;
        self.runs.push((run.into_inner()?, length));
        Ok(())
    }

    /// Calls `each` with the caller of every distinct request.
    pub fn for_each(mut self, each: impl FnMut(u32)) -> io::Result<()> {
        let failure = &Cell::new(None);
        let read = |(run, length)| {
            let (mut run, mut bytes) = (BufReader::new(run), [0; 16]);
            (0..length).map_while(move |_| {
                run.read_exact(&mut bytes).map_err(|error| failure.set(Some(error))).ok()?;
                Some(u128::from_ne_bytes(bytes))
            })
        };
        self.entries.sort_unstable();
        let all = self.runs.into_iter().map(read).kmerge().merge(self.entries);
        all.dedup().map(|entry| (entry >> 64) as u32).for_each(each);
        failure.take().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn it_counts_as_a_set_in_memory_does() {
        let (mut rng, mut distinct, mut model) =
            (fastrand::Rng::with_seed(3), Distinct::default(), HashSet::new());
        for _ in 0..2345 {
            let (caller, request) = (rng.u32(..3), rng.u64(..600));
            distinct.insert(caller, request).unwrap();
            model.insert((caller, request));
        }
        let mut counts = [0; 3];
        distinct.for_each(|caller| counts[caller as usize] += 1).unwrap();
        assert_eq!(
            counts,
            [0, 1, 2].map(|caller| model.iter().filter(|it| it.0 == caller).count())
        );
    }
}
