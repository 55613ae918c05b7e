//! Reading the key file, and replacing it in one step.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use sa_jwt::{KeyFile, PublicKey};

use crate::flags::FlagFile;

#[derive(Args)]
pub struct KeyFileFlag {
    /// The signer's key file. To start a new one, create it empty.
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
}

impl KeyFileFlag {
    pub fn load(&self) -> Result<KeyFile> {
        FlagFile::new("--key-file", &self.key_file).load(|bytes| {
            // Text with no key in it is some other file, which must not be written to.
            if !bytes.trim_ascii().is_empty() {
                PublicKey::parse_all(bytes)?;
            }
            KeyFile::parse(bytes)
        })
    }

    /// Another edit waits for this one. An interruption leaves the old file whole.
    pub fn edit(&self, change: impl FnOnce(KeyFile) -> Result<KeyFile>) -> Result<KeyFile> {
        let failed = || {
            format!(
                "--key-file {:?}: cannot replace it, so nothing was changed; its folder must be \
                 writable",
                self.key_file
            )
        };
        let path = self.key_file.canonicalize().with_context(failed)?;
        // The file itself cannot hold the lock, since it is replaced.
        let folder = File::open(path.parent().unwrap_or(&path)).with_context(failed)?;
        folder.lock().with_context(failed)?;
        let changed = change(self.load()?)?;
        let staged =
            path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
        let _left_by_an_interruption = fs::remove_file(&staged);
        replace(&path, &staged, changed.text())
            .inspect_err(|_| drop(fs::remove_file(&staged)))
            .with_context(failed)?;
        folder.sync_all().context("the key file was changed, but may not be on the disk yet")?;
        Ok(changed)
    }

    pub fn is_readable_by_all(&self) -> bool {
        self.key_file.metadata().is_ok_and(|file| file.mode() & 0o004 != 0)
    }
}

fn replace(path: &Path, staged: &Path, text: &str) -> io::Result<()> {
    let (old, mut new) = (
        path.metadata()?,
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(staged)?,
    );
    fchown(&new, Some(old.uid()), Some(old.gid()))?;
    new.set_permissions(old.permissions())?;
    new.write_all(text.as_bytes())?;
    new.sync_all()?;
    fs::rename(staged, path)
}
