use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use sa_runtime::file;

/// A file, and the flag that named it, which every error about it repeats.
#[derive(Clone)]
pub struct FlagFile {
    flag: &'static str,
    pub path: PathBuf,
}

impl FlagFile {
    pub fn new(flag: &'static str, path: &Path) -> Self {
        Self { flag, path: path.into() }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let Self { flag, path } = self;
        file::read(path).map_err(|error| {
            anyhow!("{flag} {path:?}: cannot read it: {error}; check the path and its permissions")
        })
    }

    pub fn parse<T, E: std::fmt::Display>(
        &self,
        bytes: &[u8],
        parse: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        parse(bytes).map_err(|error| anyhow!("{} {:?}: {error}", self.flag, self.path))
    }

    pub fn load<T, E: std::fmt::Display>(
        &self,
        parse: impl Fn(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        self.parse(&self.read()?, parse)
    }
}
