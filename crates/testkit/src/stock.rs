//! The real kube-controller-manager, running only the controllers that we replace.

use crate::{ControlPlane, control_plane::flag, process::Process, tools::tool};

pub const CONTROLLERS: &str = "--controllers=serviceaccount-controller,serviceaccount-token-controller,\
    legacy-serviceaccount-token-cleaner-controller,root-ca-certificate-publisher-controller";

pub const RATE_LIMIT_LIFTED: [&str; 3] = [
    "--kube-api-qps=100000",
    "--kube-api-burst=100000",
    "--concurrent-serviceaccount-token-syncs=32",
];

/// Starts it as the administrator and without an election, unless `flags` say otherwise.
pub fn start(plane: &ControlPlane, flags: &[&str]) -> Process {
    let mut command = tool("kube-controller-manager");
    command.args([CONTROLLERS, "--secure-port=0", "--leader-elect=false"]).args([
        flag("kubeconfig", plane.admin_kubeconfig()),
        flag("service-account-private-key-file", plane.path("sa.key")),
        flag("root-ca-file", plane.path("ca.crt")),
    ]);
    Process::spawn(command.args(flags))
}
