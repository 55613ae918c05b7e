//! Child processes and scratch folders that cannot outlive this process, however it ends.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::Duration,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::wait;

/// Every child joins one process group. A shell outside it waits for a pipe from this process to
/// close, which even SIGKILL does, and then ends the group.
struct Janitor {
    group_leader: Child,
    scratch: PathBuf,
    _shell: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let detached = |command: &mut Command| {
        let command = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.spawn().expect("sh is installed")
    };
    let scratch = TempDir::with_prefix("sa-testkit-").expect("a temporary folder").keep();
    let group_leader = detached(&mut Command::new("cat"));
    let script = r#"cat; kill -s KILL -- "-$0"; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
    let shell = detached(
        Command::new("sh").args(["-c", script, &group_leader.id().to_string()]).arg(&scratch),
    );
    Janitor { group_leader, scratch, _shell: shell }
});

pub fn scratch() -> TempDir {
    TempDir::new_in(&JANITOR.scratch).expect("a temporary folder")
}

/// A free loopback port. It lies below the range that the kernel hands out, and is given out once,
/// so it stays free until its server binds it, and across that server's restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(fastrand::u16(12_000..30_000)));
    let mut candidates = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    candidates
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("the search is endless")
}

/// After a connection or two that it does not accept, the listener answers no more.
pub fn shrink_backlog(listener: &TcpListener) {
    rustix::net::listen(listener, 0).expect("a listening socket");
}

/// A running program, killed when dropped. A panic prints the end of its output.
pub struct Process {
    child: Child,
    name: String,
    directory: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let directory = scratch();
        let output = File::create(directory.path().join("output")).expect("a log file");
        let name =
            Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        let child = command
            .process_group(JANITOR.group_leader.id() as i32)
            .stdin(Stdio::null())
            .stdout(output.try_clone().expect("a log file"))
            .stderr(output)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { child, name, directory }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.path().join("output")).unwrap_or_default())
            .into()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the child exists");
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().expect("the child can be waited for").is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait::until_some("the process to exit", || {
            self.child.try_wait().expect("the child can be waited for")
        })
    }

    /// User and system time. Linux only, as is the next.
    pub fn cpu_time(&self) -> Duration {
        let folder = PathBuf::from(format!("/proc/{}", self.id()));
        let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
        let stat = read(folder.join("stat"));
        let ticks: u64 = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .skip(11)
            .take(2)
            .flat_map(str::parse::<u64>)
            .sum();
        // Ticks are coarse, and the threads' nanoseconds leave out those that have ended.
        let threads = fs::read_dir(folder.join("task")).expect("the process is running").flatten();
        let nanoseconds = threads.filter_map(|thread| {
            read(thread.path().join("schedstat")).split(' ').next()?.parse::<u64>().ok()
        });
        Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
            .max(Duration::from_nanos(nanoseconds.sum()))
    }

    pub fn memory(&self, field: &str) -> f64 {
        memory(self.id(), field).expect("the process is running")
    }
}

/// A line of `/proc/PID/status` in MiB: `VmRSS` for now, `VmHWM` for the peak.
pub fn memory(process: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().flat_map(str::parse::<f64>).sum::<f64>() / 1024.)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let shown = if self.name.starts_with("sa-") { 40 } else { 4 };
            let tail: Vec<_> =
                output.lines().skip(output.lines().count().saturating_sub(shown)).collect();
            eprintln!("--- the end of {}'s output ---\n{}", self.name, tail.join("\n"));
        }
    }
}
