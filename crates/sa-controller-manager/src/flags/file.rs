use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use sa_jwt::KeySet;
use sa_runtime::file;

use crate::mount;

/// A file, and the flag that named it, which every error about it repeats.
#[derive(Clone)]
pub struct FlagFile {
    flag: &'static str,
    pub path: PathBuf,
    mounted_from: Option<String>,
}

impl FlagFile {
    pub fn new(flag: &'static str, path: &Path) -> Self {
        Self { flag, path: path.into(), mounted_from: mount::source(path) }
    }

    pub fn read(&self) -> Result<Vec<u8>> {
        let Self { flag, path, mounted_from } = self;
        if mounted_from.is_some()
            && mount::source(path).is_some_and(|now| Some(now) != *mounted_from)
        {
            bail!(
                "{flag} {path:?}: it was replaced on the node, and this mount still shows the old \
                 file; restart the Pod"
            );
        }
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

#[derive(clap::Args)]
pub struct JwksFlag {
    /// Verify signatures against this JWKS file, instead of the API server's.
    #[arg(long, value_name = "FILE")]
    jwks: Option<PathBuf>,
}

impl JwksFlag {
    pub fn load(&self) -> Result<Option<KeySet>> {
        let parse = |bytes: &[u8]| {
            KeySet::parse(bytes)
                .ok_or("it is no JWKS; save one with `kubectl get --raw /openid/v1/jwks`")
        };
        self.jwks.as_ref().map(|path| FlagFile::new("--jwks", path).load(parse)).transpose()
    }
}
