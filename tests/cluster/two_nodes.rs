//! Two control-plane nodes: an upgrade from the released chart, a bad rollout, a drain and a crash.

use std::time::Duration;

use crate::{
    cluster::Cluster,
    manual::{self, block},
    node::{Node, OURS, token_in},
    traffic,
};

const LEASE: Duration = Duration::from_secs(15);
/// The wait is measured by polling with kubectl.
const POLLING: Duration = Duration::from_secs(3);
const ROLLOUT: &str = "kubectl -n kube-system rollout status daemonset sa-controller-manager";

#[test]
fn work_pauses_for_no_longer_than_the_lease() {
    let cluster = Cluster::init(&manual::stock_off());
    let (first, second) = (&cluster.first, &cluster.join());
    first.sh("chart=/images/released-charts/sa-controller-manager
         helm install sa-controller-manager $chart --namespace kube-system --values $chart/values-kubeadm.yaml \\
           --set image.repository=images.test/sa-controller-manager,image.tag=released,replicaCount=2 --wait");
    [first, second].iter().for_each(|node| node.add_pod_network());
    first.fill("by-released");
    let goes_on = |what: &str, change: &(dyn Fn() + Sync)| {
        let pause = traffic::during(first, "true", change);
        println!("{what}: work waited {pause:.1?} at most");
        assert!(pause < LEASE + POLLING, "{what}");
    };

    goes_on("upgrade", &|| drop(first.sh(&block("install.md", "helm upgrade"))));
    goes_on("untrusted key", &|| roll_out_an_untrusted_key([first, second]));
    hand_the_lease_to(second, first);
    goes_on("drain", &|| {
        first.sh(&format!("kubectl drain {} --ignore-daemonsets --force", second.name));
    });
    assert!(leads(second));
    goes_on("killed node", &|| second.docker(&["kill"]));
    assert!(leads(first));
    first.fill("after-crash");
    first.sh(&format!("{} | cmp - by-released", token_in("by-released")));
}

fn roll_out_an_untrusted_key(nodes @ [first, _]: [&Node; 2]) {
    nodes.iter().for_each(|node| drop(node.make_other_ca()));
    first.sh(
        "helm upgrade sa-controller-manager charts/sa-controller-manager --namespace kube-system \\
           --reuse-values --set signingKey.hostPath=/work/other.key",
    );
    first.until(&format!("kubectl logs {OURS} | grep 'does not trust the signing key'"));
    assert!(first.attempt(&format!("{ROLLOUT} --timeout=20s")).is_err());
    let counts = "jsonpath='{.status.updatedNumberScheduled} {.status.numberReady}'";
    assert_eq!(
        first
            .sh(&format!("kubectl -n kube-system get daemonset sa-controller-manager -o {counts}")),
        "1 1"
    );
    first.fill("during-bad-rollout");
    first.sh(&format!("helm rollback sa-controller-manager --namespace kube-system; {ROLLOUT}"));
}

fn leads(node: &Node) -> bool {
    node.attempt("curl -s 127.0.0.1:10357/metrics | grep '^leader_election_master_status.* 1'")
        .is_ok()
}

fn hand_the_lease_to(node: &Node, other: &Node) {
    other.sh(&format!("kubectl delete pods {OURS} --field-selector spec.nodeName={}", other.name));
    other.until("curl --fail 127.0.0.1:10357/readyz");
    assert!(leads(node));
}
