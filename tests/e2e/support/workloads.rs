//! Pods and workloads, which no kubelet or workload controller will ever run.

use super::*;

/// A workload of each kind that runs no Pod now, with a template that mounts the Secret named after
/// that kind's plural.
pub fn create_idle_workloads(ns: &Namespace<'_>) -> [&'static str; 5] {
    let template = |secret: &str, restart: &str| {
        let spec = json!({ "restartPolicy": restart, "volumes": [{ "name": "v", "secret": { "secretName": secret } }] });
        json!({ "template": { "metadata": { "labels": { "app": "idle" } }, "spec": pod("", spec)["spec"] } })
    };
    let selector = json!({ "selector": { "matchLabels": { "app": "idle" } } });
    let scaled_down = merged(selector.clone(), json!({ "replicas": 0 }));
    let workloads = [
        (
            Kind("apps/v1", "deployments"),
            merged(template("deployments", "Always"), scaled_down.clone()),
        ),
        (Kind("apps/v1", "statefulsets"), merged(template("statefulsets", "Always"), scaled_down)),
        (Kind("apps/v1", "daemonsets"), merged(template("daemonsets", "Always"), selector)),
        (Kind("batch/v1", "jobs"), merged(template("jobs", "Never"), json!({ "suspend": true }))),
        (
            Kind("batch/v1", "cronjobs"),
            json!({ "schedule": "@yearly", "suspend": true, "jobTemplate": { "spec": template("cronjobs", "Never") } }),
        ),
    ];
    workloads.map(|(kind, spec)| {
        ns.create(kind, merged(named("idle"), json!({ "spec": spec })));
        kind.1
    })
}

pub fn create_pod(ns: &Namespace<'_>, name: &str, spec: Value) -> Value {
    wait::until_some("a Pod to be admitted", || {
        let (code, reply) =
            ns.api.request("POST", &PODS.path(&ns.name, ""), &pod(name, spec.clone()));
        // Admission may not have seen the account yet.
        assert!(matches!(code, 201 | 403), "{reply}");
        (code == 201).then_some(reply)
    })
}
