//! Where the programs under test are.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use parking_lot::Mutex;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in a workspace")
}

/// A pinned tool, fetched on first use.
pub fn tool(name: &'static str) -> Command {
    static FOUND: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut found = FOUND.lock();
    let fetch = || {
        let mut script = Command::new(repository().join("scripts/tool.sh"));
        stdout(script.arg(name).stderr(Stdio::inherit())).trim().into()
    };
    Command::new(found.entry(name).or_insert_with(fetch))
}

/// `$SA_CONTROLLER_MANAGER`, or else the executable that was built along with this one.
pub fn product_path() -> PathBuf {
    env::var_os("SA_CONTROLLER_MANAGER")
        .and_then(|path| std::path::absolute(path).ok())
        .unwrap_or_else(|| {
            let own = env::current_exe().expect("this executable has a path");
            let mut candidates =
                own.ancestors().map(|directory| directory.join("sa-controller-manager"));
            candidates.find(|path| path.is_file()).expect("build it first: cargo build --workspace")
        })
}

/// The product, cut off from any cluster that the caller's environment points to.
pub fn product() -> Command {
    let mut command = Command::new(product_path());
    command
        .env_clear()
        .env("HOME", "/nonexistent")
        .envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Runs a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (out, err) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out.into_owned()
}

/// The pinned kube-apiserver's minor version: 34 for 1.34.
pub fn kubernetes_minor() -> u32 {
    static MINOR: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
        let version = stdout(tool("kube-apiserver").arg("--version"));
        version.split('.').nth(1).and_then(|minor| minor.parse().ok()).expect("a version")
    });
    *MINOR
}

/// The chart's manifests, as release `sa-controller-manager` in kube-system.
pub fn render_chart(arguments: &[&str]) -> String {
    let mut helm = tool("helm");
    helm.args(["template", "sa-controller-manager", "--namespace=kube-system"]).arg(chart());
    stdout(helm.args(arguments))
}

/// The chart's default account and permissions.
pub fn chart_rbac() -> String {
    render_chart(&[
        "--set=signingKey.existingSecret=keys",
        "-s=templates/serviceaccount.yaml",
        "-s=templates/rbac.yaml",
    ])
}

pub fn chart() -> PathBuf {
    repository().join("charts/sa-controller-manager")
}
