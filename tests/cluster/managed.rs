//! A cluster whose own controllers stay on, and a Pod that mounts a renewing token.

use serde_json::json;

use crate::{
    cluster::Cluster,
    manual::block,
    node::{Node, OURS, token_in},
};

const READER: &str = r#"while sleep 0.2; do curl -so /dev/null -w '%{http_code}\n' --max-time 5 --cacert /token/ca.crt \
    -H "Authorization: Bearer $(cat /token/token)" https://$KUBERNETES_SERVICE_HOST/api; done"#;
const PKI: &str = "/etc/kubernetes/pki";

#[test]
fn a_pod_is_never_refused_across_renewals_a_hand_over_and_a_key_rotation() {
    let cluster = Cluster::init("");
    let node = &cluster.first;
    node.add_pod_network();
    node.sh("kubectl taint nodes --all node-role.kubernetes.io/control-plane-");
    node.sh("cp /images/sa-controller-manager /usr/local/bin");
    node.sh(&block("legacy-tokens.md", "values-managed.yaml"));
    node.sh("helm test sa-controller-manager --namespace kube-system");
    node.fill("app");
    let mount = json!({ "name": "token", "mountPath": "/token" });
    let spec = json!({
        "containers": [{ "name": "app", "image": "images.test/pause:1", "command": ["sh", "-c", READER], "volumeMounts": [mount] }],
        "volumes": [{ "name": "token", "secret": { "secretName": "app" } }],
    });
    node.write(
        "pod",
        &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "app" }, "spec": spec })
            .to_string(),
    );
    node.sh("kubectl create -f pod");
    node.until("kubectl logs app | grep 200");

    assert!(node.sh("sa-controller-manager audit -A").contains("Pod/app"));
    node.sh("sa-controller-manager convert --mounted -A --yes");
    node.wait_for_status("app", 401);
    await_the_mount(node);
    let since = node.sh("kubectl logs app | wc -l");

    renew(node, "app");
    node.sh(&format!("kubectl delete pods {OURS}"));
    renew(node, "app");

    let old_key = node.sh("sa-controller-manager audit app -o json | grep keyID | cut -d'\"' -f4");
    node.sh(&format!("cd {PKI} && openssl genrsa -out new.key && openssl pkey -in new.key -pubout | tee new.pub >>sa.pub"));
    node.edit_manifest("kube-apiserver", |line| Some(line.replace("/sa.key", "/new.key")));
    node.wait_for_static_pod("kube-apiserver", "new.key");
    renew(node, &format!("--key-id={}", old_key.trim()));
    // In place of the wait for every Pod's own token to be renewed.
    node.sh(&format!(
        "kubectl delete pods {OURS}; kubectl -n kube-system delete pods -l k8s-app=kube-proxy"
    ));
    node.until("kubectl -n kube-system rollout status daemonset kube-proxy && kubectl -n kube-system rollout status deployment");
    node.edit_manifest("kube-apiserver", |line| Some(line.replace("/sa.pub", "/new.pub")));
    node.wait_for_static_pod("kube-apiserver", "new.pub");
    await_the_mount(node);

    let codes =
        node.sh(&format!("kubectl logs app | tail -n +$(({} + 1)) | sort -u", since.trim()));
    assert!(codes.contains("200") && !codes.contains("401"), "{codes}");
}

fn renew(node: &Node, which: &str) {
    node.until(&format!("sa-controller-manager reissue --yes {which}"));
    await_the_mount(node);
}

/// Until the Pod has the Secret's token, and has used it.
fn await_the_mount(node: &Node) {
    node.until(&format!("{} | cmp - <(kubectl exec app -- cat /token/token)", token_in("app")));
    let lines = node.until("set -o pipefail; kubectl logs app | wc -l");
    node.until(&format!("kubectl logs app | tail -n +$(({} + 2)) | grep 200", lines.trim()));
}
