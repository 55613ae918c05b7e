use std::{collections::BTreeSet, process::Command};

use crate::support::{helm::*, *};

const FROM_SECRET: &str = "--set=signingKey.existingSecret=keys";

fn fills_a_token(cluster: &Cluster, pod: &Value) {
    let mut container = Container::of(cluster, pod);
    let (controller, ns) = (container.start(), cluster.namespace());
    ns.secret("s", "default");
    ns.working_token("s", "default");
    ns.wait_for(CONFIG_MAPS, ROOT_CA, |found| found["data"]["ca.crt"] == cluster.authority.pem());
    controller.stop();
}

#[test]
fn helm_3_and_4_install_upgrade_and_uninstall_a_pod_that_works() {
    let cluster = Cluster::bare();
    create_key_secret(&cluster, &cluster.key);
    create_monitoring_kinds(&cluster);
    cluster.api.patch(
        NAMESPACES,
        "",
        "kube-system",
        &labelled(json!({ "pod-security.kubernetes.io/enforce": "restricted" })),
    );
    for tool in ["helm3", "helm"] {
        let helm = Helm { cluster: &cluster, tool };
        helm.run(&["lint", "--strict", ".", FROM_SECRET]).exits(0);
        let pod = helm.deploy(&[FROM_SECRET]);
        // Admission would add a volume that needs the root CA, or refuse a lax Pod.
        let admitted = cluster.api.must(
            "POST",
            &(PODS.path("kube-system", "") + "?dryRun=All"),
            &merged(named("p"), json!({ "spec": pod })),
        );
        assert!(!admitted.to_string().contains(ROOT_CA));
        fills_a_token(&cluster, &admitted["spec"]);
        run(&mut Container::of(&cluster, &helm.test_pod()).command, "")
            .exits(0)
            .says("the API server trusts key");

        let extras = "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true,grafanaDashboard.enabled=true,networkPolicy.enabled=true";
        let settings = "--set=logging.format=json,defaultServiceAccount.automount=false,defaultServiceAccount.imagePullSecrets={a,b},commonLabels.team=x";
        let pod = helm.deploy(&[FROM_SECRET, extras, settings]);
        assert!(
            items(&pod["containers"][0]["args"])
                .contains(&"--default-service-account-automount=false".into())
        );
        fills_a_token(&cluster, &pod);

        let kinds = [
            DEPLOYMENTS,
            RULES,
            Kind("monitoring.coreos.com/v1", "servicemonitors"),
            CONFIG_MAPS,
            ACCOUNTS,
            Kind("v1", "services"),
            Kind("policy/v1", "poddisruptionbudgets"),
            Kind("networking.k8s.io/v1", "networkpolicies"),
        ];
        let installed = || {
            kinds.map(|kind| {
                cluster
                    .api
                    .get(kind, "kube-system", ACCOUNT)
                    .is_some_and(|found| label(&found, "team") == Some("x"))
            })
        };
        assert_eq!(installed(), [true; 8]);
        helm.run(&["uninstall", ACCOUNT]).exits(0);
        assert_eq!(installed(), [false; 8]);
        assert!(cluster.api.get(CLUSTER_ROLES, "", ACCOUNT).is_none());
    }
}

#[test]
fn the_kubeadm_values_depend_on_nothing_that_the_controllers_create() {
    let cluster = Cluster::bare();
    let helm = Helm::new(&cluster);
    let pod = helm.deploy(&["--values=values-kubeadm.yaml"]);
    assert_eq!(
        [&pod["hostNetwork"], &pod["securityContext"]["runAsUser"]],
        [&json!(true), &json!(0)]
    );
    assert_eq!(pod["containers"][0]["securityContext"]["capabilities"], json!({ "drop": ["ALL"] }));
    assert_eq!(
        pod["containers"][0]["env"][0]["valueFrom"]["fieldRef"]["fieldPath"],
        "status.hostIP"
    );
    assert_eq!(pod["tolerations"], json!([{ "operator": "Exists" }]));

    assert!(
        cluster.api.get(ACCOUNTS, "kube-system", "default").is_none()
            && cluster.api.get(CONFIG_MAPS, "kube-system", ROOT_CA).is_none()
    );
    let pod = helm.deploy(&[
        "--values=values-kubeadm.yaml",
        &format!("--set=apiServer.port={}", cluster.port),
    ]);
    run(&mut Container::of(&cluster, &helm.test_pod()).command, "").exits(0);
    fills_a_token(&cluster, &pod);
}

/// Grants as `verb resource.group/name in namespace`, which is how `check` words what is missing.
fn grants(cluster: &Cluster) -> Vec<String> {
    let ours = "labelSelector=app.kubernetes.io%2Fname%3Dsa-controller-manager";
    let mut grants = Vec::new();
    for role in [CLUSTER_ROLES, ROLES].into_iter().flat_map(|kind| cluster.api.list(kind, "", ours))
    {
        for rule in items(&role["rules"]) {
            let parts = [
                (".", &rule["apiGroups"][0]),
                ("/", &rule["resourceNames"][0]),
                (" in ", &role["metadata"]["namespace"]),
            ];
            let suffix = String::from_iter(
                parts
                    .iter()
                    .filter(|(_, part)| !text(part).is_empty())
                    .flat_map(|(joint, part)| [*joint, text(part)]),
            );
            for resource in items(&rule["resources"]).iter().chain(items(&rule["nonResourceURLs"]))
            {
                grants.extend(
                    items(&rule["verbs"])
                        .iter()
                        .map(|verb| format!("{} {}{suffix}", text(verb), text(resource))),
                );
            }
        }
    }
    grants.sort();
    grants
}

#[test]
fn rbac_grants_exactly_what_the_enabled_controllers_need() {
    let cluster = Cluster::bare();
    let (helm, keys) = (
        Helm::new(&cluster),
        [
            "serviceAccount",
            "token",
            "legacyTokenTracking",
            "legacyTokenCleaner",
            "rootCAPublisher",
            "tokenRenewal",
            "tokenExpiry",
        ],
    );
    let only = |on: &str| {
        format!("--set={}", keys.map(|key| format!("controllers.{key}={}", key == on)).join(","))
    };
    for values in keys.map(only).into_iter().chain([
        "--set=leaderElection.enabled=false,replicaCount=1".into(),
        "--set=dryRun=true".into(),
    ]) {
        helm.run(&["upgrade", "--install", "--reset-values", ACCOUNT, ".", FROM_SECRET, &values])
            .exits(0);
        let deployment = cluster.api.get(DEPLOYMENTS, "kube-system", ACCOUNT).unwrap();
        let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"])
            .iter()
            .map(text);
        let files = [cluster.key_flag(&cluster.key), flag("root-ca-file", cluster.path("ca.crt"))];
        let arguments = Vec::from_iter(
            ["check", "--as=nobody", "-o=json"]
                .into_iter()
                .chain(arguments)
                .chain(files.iter().map(String::as_str)),
        );
        let report = cluster.cli(&arguments).exits(3).json();
        let mut needed = Vec::from_iter(
            text(&report["checks"][1]["message"])
                .trim_start_matches("the caller may not ")
                .split(", "),
        );
        needed.sort();
        assert_eq!(grants(&cluster), needed, "{values}");
    }
}

#[test]
fn wrong_values_fail_the_install_and_name_the_choices() {
    let cases: [(&[&str], &str); 11] = [
        (&[], "values-kubeadm.yaml"),
        (&[FROM_SECRET, "--set=signingKey.hostPath=/sa.key"], "exactly one source"),
        (&["--set=signingKey.hostPath=/sa.key"], "rootCA.existingSecret"),
        (&["--set=signingKey.endpoint=@signer,rootCA.existingSecret=ca"], "hostNetwork"),
        (
            &["--set=signingKey.endpoint=/run/signer.sock,rootCA.existingSecret=ca"],
            "one of its own",
        ),
        (&[FROM_SECRET, "--set=signingKey.pem=x"], "pem"),
        (&[FROM_SECRET, "--set=replicas=3"], "replicas"),
        (&[FROM_SECRET, "--set=leaderElection.leaseName=kube-controller-manager"], "leaseName"),
        (&[FROM_SECRET, "--set=leaderElection.enabled=false"], "several replicas"),
        (
            &[FROM_SECRET, "--set=leaderElection.enabled=false,replicaCount=1,kind=DaemonSet"],
            "several replicas",
        ),
        (&[FROM_SECRET, "--set=legacyTokenCleanUpPeriod=1y"], "legacyTokenCleanUpPeriod"),
    ];
    for (arguments, explanation) in cases {
        run(tools::tool("helm").arg("template").arg(tools::chart()).args(arguments), "")
            .exits(1)
            .says(explanation);
    }
}

#[test]
fn a_signers_socket_replaces_the_key_file() {
    let manifests = tools::render_chart(&[
        "--set=signingKey.endpoint=/var/run/kms/socket,rootCA.existingSecret=ca,prometheusRule.enabled=true",
    ]);
    for expected in [
        "--service-account-signing-endpoint=/run/signer/socket",
        "mountPath: /run/signer\n",
        "/var/run/kms",
        "SignerDown",
    ] {
        assert!(manifests.contains(expected), "{expected}");
    }
    assert!(!manifests.contains("sa.key"));
}

#[test]
fn the_plain_manifest_and_the_charts_version_are_current() {
    let rendered =
        tools::stdout(&mut Command::new(tools::repository().join("scripts/render-rbac.sh")));
    assert_eq!(
        std::fs::read_to_string(tools::repository().join("deploy/rbac.yaml")).unwrap(),
        rendered
    );
    let version = run(tools::product().arg("--version"), "").stdout.trim().replace(' ', ":");
    assert!(tools::render_chart(&[FROM_SECRET]).contains(&format!("image: {version:?}")));
}

#[test]
fn the_notes_and_the_manual_switch_off_the_controllers_that_the_program_names() {
    let help = run(tools::product().arg("--help"), "").exits(0).stdout;
    let help = Vec::from_iter(help.split_whitespace()).join(" ");
    let (_, rest) = help.split_once("switch these off in kube-controller-manager: ").unwrap();
    let names =
        |list: &str, separator| BTreeSet::from_iter(list.split(separator).map(String::from));
    let upstream = names(rest.split_once('.').unwrap().0, ", ");

    let cluster = Cluster::bare();
    let install = ["install", "--dry-run", ACCOUNT, ".", FROM_SECRET];
    let printed = Helm::new(&cluster).run(&install).exits(0).stdout;
    let manual = std::fs::read_to_string(tools::repository().join("docs/install.md")).unwrap();
    for text in [printed, manual] {
        let lists = Vec::from_iter(text.lines().filter_map(|line| line.split_once(",-")));
        assert!(!lists.is_empty());
        for (_, list) in lists {
            assert_eq!(names(list.trim_end_matches('"'), ",-"), upstream);
        }
    }
}

#[test]
fn the_admission_policy_warns_of_or_denies_only_tokens_that_would_never_expire() {
    let cluster = Cluster::bare();
    let (helm, ns) = (Helm::new(&cluster), cluster.namespace());
    let managed = "--values=values-managed.yaml";
    if tools::kubernetes_minor() < 30 {
        helm.run(&["install", ACCOUNT, ".", managed, "--set=admissionPolicy.enabled=true"])
            .exits(1)
            .says("1.30");
        return;
    }
    let attempt = |namespace: &str, secret: &Value| {
        let reply = cluster
            .api
            .send("POST", &(SECRETS.path(namespace, "") + "?dryRun=All"), secret)
            .unwrap();
        let mut warnings = reply.headers().get_all("warning").iter();
        (
            reply.status().as_u16(),
            warnings.any(|it| it.to_str().unwrap().contains("would never expire")),
        )
    };
    let plain = token_secret("s", "default");
    for (action, expected) in [("Warn", (201, true)), ("Deny", (422, false))] {
        let values = format!(
            "--set=admissionPolicy.enabled=true,admissionPolicy.action={action},admissionPolicy.excludedNamespaces={{default}}"
        );
        helm.deploy(&[managed, &values]);
        wait::until("the policy to take effect", || attempt(&ns.name, &plain) == expected);
        let dated = merged(plain.clone(), annotated(json!({ EXPIRES: "2099-01-01" })));
        for secret in [renewing(plain.clone(), "24h"), dated, named("opaque")] {
            assert_eq!(attempt(&ns.name, &secret), (201, false));
        }
        assert_eq!(attempt("default", &plain), (201, false));
    }
}
