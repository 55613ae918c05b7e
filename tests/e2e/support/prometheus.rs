//! A real Prometheus.

use std::collections::BTreeSet;

use sa_testkit::{
    controller::http_get,
    process::{Process, free_port},
};

use super::*;

pub struct Prometheus {
    port: u16,
    _process: Process,
}

impl Prometheus {
    /// Scrapes `controller` with the labels that the ServiceMonitor would give it. The alerts'
    /// holds are taken out, since a test cannot wait minutes.
    pub fn start(cluster: &Cluster, controller: &Controller, mut rules: Value) -> Self {
        for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
            assert!(
                rule["labels"]["severity"].is_string()
                    && rule["annotations"]["runbook"].is_string(),
                "{rule}"
            );
            rule["for"] = "0s".into();
        }
        let target = json!({ "targets": [format!("127.0.0.1:{}", controller.port)], "labels": { "namespace": "kube-system" } });
        let config = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [cluster.new_file(rules.to_string())],
            "scrape_configs": [{ "job_name": ACCOUNT, "static_configs": [target] }],
        });
        Self::with(cluster, &config)
    }

    pub fn scraping_api_server(cluster: &Cluster, token: &std::path::Path) -> Self {
        let job = json!({
            "job_name": "apiserver",
            "scheme": "https",
            "tls_config": { "ca_file": cluster.path("ca.crt") },
            "authorization": { "credentials_file": token },
            "static_configs": [{ "targets": [format!("127.0.0.1:{}", cluster.port)] }],
        });
        Self::with(
            cluster,
            &json!({ "global": { "scrape_interval": "3s" }, "scrape_configs": [job] }),
        )
    }

    fn with(cluster: &Cluster, config: &Value) -> Self {
        let port = free_port();
        let flags = [
            flag("config.file", cluster.new_file(config.to_string())),
            flag("storage.tsdb.path", cluster.path(format!("prometheus-{port}"))),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ];
        Self { port, _process: Process::spawn(tools::tool("prometheus").args(flags)) }
    }

    fn api(&self, path: &str) -> Value {
        serde_json::from_str(&http_get(self.port, &format!("/api/v1/{path}")).1).unwrap_or_default()
    }

    fn query(&self, expression: &str) -> Vec<Value> {
        let escaped = String::from_iter(expression.bytes().map(|byte| format!("%{byte:02x}")));
        items(&self.api(&format!("query?query={escaped}"))["data"]["result"]).to_vec()
    }

    #[track_caller]
    pub fn wait_for_series(&self, expression: &str) {
        wait::until(expression, || !self.query(expression).is_empty());
    }

    #[track_caller]
    pub fn wait_until_firing(&self, expected: &[&str]) {
        wait::until(&format!("exactly {expected:?} to fire"), || {
            let alerts = self.query("ALERTS");
            assert!(alerts.iter().all(|alert| alert["metric"]["namespace"] == "kube-system"));
            let firing = alerts.iter().map(|alert| {
                text(&alert["metric"]["alertname"]).trim_start_matches("SAControllerManager")
            });
            BTreeSet::from_iter(firing) == BTreeSet::from_iter(expected.iter().copied())
        });
    }

    /// Every alert must evaluate, and every series that it selects must exist.
    pub fn assert_rules_are_grounded(&self) {
        let rules = wait::until_some("every rule to be evaluated", || {
            let rules = items(&self.api("rules")["data"]["groups"][0]["rules"]).to_vec();
            (!rules.is_empty() && rules.iter().all(|rule| rule["health"] == "ok")).then_some(rules)
        });
        for rule in &rules {
            let selectors =
                text(&rule["query"]).split_inclusive('}').filter_map(|part| part.split_once('{'));
            for (before, labels) in selectors {
                let name = before.rsplit(['(', ' ']).next().unwrap();
                // The health label has a value only while some token is in that state.
                let labels = String::from_iter(
                    labels.split_inclusive(',').filter(|label| !label.starts_with("health=")),
                );
                self.wait_for_series(&format!("{name}{{{labels}"));
            }
        }
    }
}
