//! A file that is mounted by itself, as a `hostPath` or `subPath` file is, stays the old file when a
//! rename replaces it on the node. Only a new container can see the new one.

use std::{fs, path::Path};

/// Where the file that is mounted at `path` lies in its own file system. That changes when it is
/// moved or replaced there. `None` if `path` is no mount point.
pub fn source(path: &Path) -> Option<String> {
    let (path, mounts) = (path.canonicalize().ok()?, fs::read("/proc/self/mountinfo").ok()?);
    String::from_utf8_lossy(&mounts).lines().rev().find_map(|mount| {
        let mut fields = mount.split(' ').skip(3);
        let (source, mount_point) = (fields.next()?, fields.next()?);
        (Path::new(mount_point) == path).then(|| source.into())
    })
}
