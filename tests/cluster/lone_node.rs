//! An ordinary cluster with one control-plane node, from the cut-over on.

use serde_json::json;

use crate::{
    cluster::Cluster,
    manual::{self, block},
    node::{Node, OURS, token_in},
    traffic::{self, RUN_A_POD},
};

const STOCK: &str = "kube-controller-manager";
const STOCK_IS_OFF: &str = "-root-ca-certificate-publisher-controller";
const HELM_TEST: &str = "helm test sa-controller-manager --namespace kube-system --logs";

#[test]
fn cut_over_drain_and_roll_back_while_pods_keep_starting() {
    let cluster = Cluster::init("");
    let node = &cluster.first;
    node.add_pod_network();
    node.fill("by-stock");
    let manifest = node.sh(&format!("cat /etc/kubernetes/manifests/{STOCK}.yaml"));
    let settings =
        node.sh("kubectl -n kube-system get configmap kubeadm-config -o jsonpath='{.data.*}'");

    traffic::during(node, RUN_A_POD, || {
        let checks = node.sh(&block("install.md", "values-kubeadm.yaml"));
        assert!(checks.contains("still runs"), "{checks}");
        let flag = block("install.md", "- --controllers=");
        node.edit_manifest(STOCK, |line| match line {
            _ if line.contains("--controllers=") => Some(format!("    {}", flag.trim())),
            _ if line.contains("--service-account-private-key-file") => None,
            _ => Some(line.into()),
        });
        node.wait_for_static_pod(STOCK, STOCK_IS_OFF);

        set_kubeadm_config(
            node,
            &settings.replace("controllerManager: {}\n", &manual::stock_off()),
        );
        node.sh("kubeadm upgrade node phase control-plane --certificate-renewal=false");
        node.wait_for_static_pod(STOCK, "--service-account-private-key-file=");
        let checks = node.sh(HELM_TEST);
        assert!(checks.contains("flags switch them off") && !checks.contains("warn"), "{checks}");
        node.fill("by-us");
    });

    node.sh(&format!("kubectl drain {} --ignore-daemonsets --force", node.name));
    node.fill("while-drained");
    node.sh(&format!("kubectl uncordon {}", node.name));

    traffic::during(node, RUN_A_POD, || {
        node.write(&format!("/etc/kubernetes/manifests/{STOCK}.yaml"), &manifest);
        set_kubeadm_config(node, &settings);
        node.wait_for_static_pod(STOCK, "--service-account-private-key-file=/etc");
        node.sh(&block("install.md", "helm uninstall"));
        node.until(&format!("! kubectl get pods {OURS} -o name | grep ."));
        node.fill("by-stock-again");
    });
    for secret in ["by-stock", "by-us", "while-drained"] {
        node.sh(&format!("{} | cmp - {secret}", token_in(secret)));
        node.wait_for_status(secret, 200);
    }
}

fn set_kubeadm_config(node: &Node, settings: &str) {
    node.write("patch", &json!({ "data": { "ClusterConfiguration": settings } }).to_string());
    node.sh("kubectl -n kube-system patch configmap kubeadm-config --patch-file=patch");
}

#[test]
fn a_pods_whole_life_and_then_a_move_to_the_signer() {
    let cluster = Cluster::init(&manual::stock_off());
    let node = &cluster.first;
    node.add_pod_network();
    node.sh(&block("install.md", "values-kubeadm.yaml"));
    node.fill("mounted");
    node.sh("cp /etc/kubernetes/pki/{ca,signing-ca}.crt");
    let signing = "--cluster-signing-cert-file=/etc/kubernetes/pki/";
    node.edit_manifest(STOCK, |line| Some(line.replace(signing, &format!("{signing}signing-"))));
    node.wait_for_static_pod(STOCK, "signing-ca.crt");
    live_a_pods_life(node);
    replace_the_ca_by_a_rename(node);
    move_to_the_signer(node);

    node.docker(&["restart", "--timeout=0"]);
    node.until("kubectl get --raw /readyz");
    node.fill("after-restart");
    ["mounted", "through-signer"].iter().for_each(|secret| node.wait_for_status(secret, 200));
    traffic::during(node, RUN_A_POD, || ());
}

fn live_a_pods_life(node: &Node) {
    let mount = json!({ "name": "legacy", "mountPath": "/legacy" });
    let spec = json!({
        "tolerations": [{ "operator": "Exists" }],
        "containers": [{ "name": "app", "image": "images.test/pause:1", "volumeMounts": [mount] }],
        "volumes": [{ "name": "legacy", "secret": { "secretName": "mounted" } }],
    });
    let pod =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "app" }, "spec": spec });
    node.sh(&format!("echo '{pod}' | kubectl create -f -"));
    let folders = ["/var/run/secrets/kubernetes.io/serviceaccount", "/legacy"];
    for folder in folders {
        node.until(&format!(
            r#"kubectl exec app -- sh -c 'cd {folder} && curl --fail --max-time 5 --cacert ca.crt \
               -H "Authorization: Bearer $(cat token)" https://$KUBERNETES_SERVICE_HOST/api'"#
        ));
    }
    let added = node.make_other_ca();
    node.sh("cat other.crt >>/etc/kubernetes/pki/ca.crt");
    for folder in folders {
        node.until(&format!("kubectl exec app -- grep -F '{added}' {folder}/ca.crt"));
    }
    node.sh(&format!("kubectl exec app -- cat {}/token >projected", folders[0]));
    node.wait_for_status("projected", 200);
    node.sh("kubectl delete pod app");
    node.wait_for_status("projected", 401);
}

fn replace_the_ca_by_a_rename(node: &Node) {
    let added = node.make_other_ca();
    node.sh("cd /etc/kubernetes/pki && cat ca.crt /work/other.crt >new && mv new ca.crt");
    node.until(&format!("kubectl logs {OURS} | grep 'replaced on the node'"));
    node.sh(r#"curl -s 127.0.0.1:10357/metrics | grep 'reload_failing{file="ca"} 1'"#);
    node.sh(&block("install.md", "rollout restart"));
    node.until(&format!("kubectl get configmap kube-root-ca.crt -o yaml | grep -F '{added}'"));
}

fn move_to_the_signer(node: &Node) {
    const PAGE: &str = "external-signing.md";
    node.sh(&block(PAGE, "install -D"));
    node.write("/etc/kubernetes/manifests/sa-signer.yaml", &block(PAGE, "name: sa-signer"));
    node.until("test -S /var/run/sa-signer/socket");
    let additions = block(PAGE, "- --service-account-signing-endpoint");
    let added = |comment: &str| additions.lines().find(|line| line.ends_with(comment)).unwrap();
    node.edit_manifest("kube-apiserver", |line| match line.trim() {
        flag if flag.starts_with("- --service-account-key-file") => None,
        flag if flag.starts_with("- --service-account-signing-key-file") => {
            Some(format!("    {}", added("command")))
        }
        "volumeMounts:" => Some(format!("{line}\n    {}", added("volumeMounts"))),
        "volumes:" => Some(format!("{line}\n  {}", added("volumes"))),
        _ => Some(line.into()),
    });
    node.wait_for_static_pod("kube-apiserver", "--service-account-signing-endpoint");
    node.sh(&block(PAGE, "helm upgrade"));
    node.fill("through-signer");
}
