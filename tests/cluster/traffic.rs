//! New namespaces, one after another, while something else happens to the cluster.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::node::Node;

/// Runs `change`. Meanwhile, each new namespace must get its account and its CA, and pass `check`,
/// a script in which `kubectl` means that namespace. Returns the longest wait for the first two.
pub fn during(node: &Node, check: &str, change: impl FnOnce() + Send) -> Duration {
    thread::scope(|scope| {
        let change = scope.spawn(change);
        let (mut longest, mut is_last) = (Duration::ZERO, false);
        while !is_last {
            is_last = change.is_finished();
            let name = format!("traffic-{:08x}", fastrand::u32(..));
            let within = format!(r#"kubectl() {{ command kubectl -n {name} "$@"; }}"#);
            node.sh(&format!("sleep 1; kubectl create namespace {name}"));
            let created = Instant::now();
            node.until(&format!(
                "{within}; kubectl get serviceaccount/default configmap/kube-root-ca.crt"
            ));
            longest = longest.max(created.elapsed());
            node.sh(&format!("{within}; {check}"));
        }
        longest
    })
}

pub const RUN_A_POD: &str = r#"kubectl run pod --image=images.test/pause:1 --overrides='{"spec":{"tolerations":[{"operator":"Exists"}]}}'
    kubectl wait --for=condition=Ready pod/pod --timeout=2m
    kubectl delete pod/pod --wait=false"#;
