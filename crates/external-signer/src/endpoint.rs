//! A Unix socket's address: a path, or `@name` in Linux's abstract namespace.

use std::{
    fmt,
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use tokio::net::{UnixListener, UnixStream};

#[derive(Clone, Debug)]
pub struct Endpoint(String);

/// Removes its socket file when dropped, unless another has taken its place.
pub struct Listener {
    pub(crate) socket: UnixListener,
    endpoint: Endpoint,
    shared: bool,
    /// The file's device and inode. `None` for an abstract socket.
    identity: Option<(u64, u64)>,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "" | "@" => Err("write a socket's path, or @name for an abstract socket"),
            _ if text.contains("://") => Err("write the socket's path alone, with no scheme"),
            _ if text.len() > 103 => {
                Err("a socket's address has at most 103 bytes; choose a shorter one")
            }
            _ => Ok(Self(text.into())),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl Endpoint {
    pub(crate) async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.address()).await
    }

    /// `shared` lets other users open the file, which leaves it to their credentials.
    pub async fn listen(&self, shared: bool) -> io::Result<Listener> {
        let file = (!self.0.starts_with('@')).then(|| self.address());
        if let Some(file) = &file {
            // Only what a killed signer left behind is removed.
            let is_socket =
                fs::symlink_metadata(file).is_ok_and(|found| found.file_type().is_socket());
            if is_socket
                && self
                    .connect()
                    .await
                    .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
            {
                fs::remove_file(file)?;
            }
        }
        let socket = UnixListener::bind(self.address())?;
        let identity = file.as_deref().map(identity).transpose()?;
        let listener = Listener { socket, endpoint: self.clone(), shared, identity };
        if let Some(file) = &file {
            fs::set_permissions(file, Permissions::from_mode(if shared { 0o666 } else { 0o600 }))?;
        }
        Ok(listener)
    }

    fn address(&self) -> PathBuf {
        self.0.strip_prefix('@').map_or(self.0.clone(), |name| format!("\0{name}")).into()
    }
}

impl Listener {
    /// False once its file has been removed or replaced.
    pub(crate) fn is_reachable(&self) -> bool {
        self.identity.is_none() || self.identity == identity(&self.endpoint.address()).ok()
    }

    pub(crate) async fn listen_again(&self) -> io::Result<Self> {
        self.endpoint.listen(self.shared).await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.identity.is_some() && self.is_reachable() {
            let _ = fs::remove_file(self.endpoint.address());
        }
    }
}

fn identity(file: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(file).map(|found| (found.dev(), found.ino()))
}
