//! A real PKCS#11 token: SoftHSM2, in a folder of its own.

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::{
    control_plane::flag,
    pki::SigningKey,
    process::scratch,
    tools::{self, tool},
};

pub struct SoftHsm {
    pub pin: String,
    folder: TempDir,
}

impl SoftHsm {
    pub fn create() -> Self {
        let hsm = Self { pin: format!("pin-0{:016x}", fastrand::u64(..)), folder: scratch() };
        fs::create_dir(hsm.tokens())
            .and(fs::write(
                hsm.path("conf"),
                format!("directories.tokendir = {}\n", hsm.tokens().display()),
            ))
            .and(fs::write(hsm.pin_file(), format!("{}\r\n", hsm.pin)))
            .expect("a writable folder");
        tools::stdout(hsm.util().args([
            "--init-token",
            "--free",
            "--label=my token",
            "--so-pin=officer",
        ]));
        hsm
    }

    /// Returns the key's URI.
    pub fn import(&self, label: &str, key: &SigningKey) -> String {
        fs::write(self.path("key"), &key.private).expect("a writable folder");
        let id = format!("{:08x}", fastrand::u32(..));
        tools::stdout(self.util().arg(flag("import", self.path("key"))).args([
            "--token=my token",
            "--label",
            label,
            "--id",
            &id,
        ]));
        let (module, pin) = (Self::module(), self.pin_file());
        format!(
            "pkcs11:token=my%20token;object={label}?module-path={}&pin-source={}",
            module.display(),
            pin.display()
        )
    }

    pub fn module() -> PathBuf {
        PathBuf::from(tool("softhsm2-util").get_program()).with_file_name("libsofthsm2.so")
    }

    /// What a process needs in its environment to find the token.
    pub fn variable(&self) -> [(&'static str, PathBuf); 1] {
        [("SOFTHSM2_CONF", self.path("conf"))]
    }

    pub fn pin_file(&self) -> PathBuf {
        self.path("pin")
    }

    pub fn tokens(&self) -> PathBuf {
        self.path("tokens")
    }

    fn util(&self) -> Command {
        let mut util = tool("softhsm2-util");
        util.envs(self.variable()).arg(flag("module", Self::module())).args(["--pin", &self.pin]);
        util
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
