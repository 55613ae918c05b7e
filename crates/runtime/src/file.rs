//! Reading the small files that configure a process.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// No Secret or ConfigMap could hold a larger file.
const LARGEST: u64 = 1024 * 1024;

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}
