//! A cluster that never had the stock controllers, and the other ways to install.

use crate::{
    cluster::Cluster,
    manual::{self, block},
    node::{Node, OURS},
};

#[test]
fn it_comes_up_and_then_runs_with_the_key_in_a_secret_and_an_observer() {
    let cluster = Cluster::init(&manual::stock_off());
    let node = &cluster.first;
    node.until("kubectl -n kube-system events | grep 'kube-root-ca.crt.* not found'");
    assert!(node.attempt("kubectl get serviceaccount default").is_err());

    node.sh(&block("install.md", "values-kubeadm.yaml"));
    node.until("kubectl -n kube-system rollout status daemonset kube-proxy --timeout=30s");
    node.fill("first");
    node.sh("kubectl get nodes | grep NotReady");

    node.add_pod_network();
    node.sh("kubectl taint nodes --all node-role.kubernetes.io/control-plane-");
    node.sh(&block("install.md", "helm uninstall"));
    node.until(&format!("! kubectl get pods {OURS} -o name | grep ."));
    run_with_the_key_in_a_secret(node);
    observe(node);
}

fn run_with_the_key_in_a_secret(node: &Node) {
    node.sh("cp /etc/kubernetes/pki/{sa.key,ca.crt} .");
    node.sh(&block("install.md", "signingKey.existingSecret"));
    node.fill("second");
    let users = node.sh("ps -o uid= -p $(pgrep -d, -f '^/sa-controller-manager')");
    assert_eq!(Vec::from_iter(users.split_whitespace()), ["65532"; 2]);
    let addresses = node.sh(&format!("kubectl get pods {OURS} -o jsonpath='{{..status.podIP}}'"));
    assert_eq!(addresses.matches("10.244.").count(), 2, "{addresses}");

    let added = node.make_other_ca();
    node.sh("cat other.crt >>ca.crt
         kubectl -n kube-system create secret generic sa-signing --from-file=sa.key --from-file=ca.crt \\
           --dry-run=client -o json | kubectl replace -f -");
    node.until(&format!("kubectl get configmap kube-root-ca.crt -o yaml | grep -F '{added}'"));
    assert_eq!(
        node.sh(&format!("kubectl get pods {OURS} -o jsonpath='{{..restartCount}}'")),
        "0 0"
    );
}

fn observe(node: &Node) {
    node.sh(&block("legacy-tokens.md", "values-observe.yaml"));
    node.until(
        r#"curl -s $(kubectl -n monitoring get pods -o jsonpath='{..status.podIP}'):8080/metrics |
           grep '^sa_controller_manager_tokens{health="Valid".* 2$'"#,
    );
}
